"""The values of fields show in names only to those who may read the file that they came from."""

import os

import pytest
from harness import TEMPLATE, need_root, run
from test_rights_model import TEAM, succeeds, write

pytestmark = pytest.mark.passthrough

OWNER, MEMBER, STRANGER = 2001, 2002, 2003
VALUE = "${record:value('/k')}"


def log(fs, value, mode):
    path = fs.sink / f"{value}.log"
    write(path, "", mode)
    os.chown(path, OWNER, TEAM)
    write(path, '{"k": "%s"}\n' % value, mode, os.O_APPEND)
    fs.flush()


def listers(directory):
    return [user for user in (OWNER, MEMBER, STRANGER) if succeeds(user, os.listdir, directory)]


@pytest.mark.parametrize("is_outside", [False, True])
def test_partitions_stay_where_they_are_and_are_listed_only_by_readers(fs, is_outside):
    need_root()
    out = (fs.base if is_outside else fs.source) / "out"
    fs.mount({TEMPLATE: f"{out}/${{file:extension()}}/{VALUE}/"})
    log(fs, "open", 0o644)
    (top,) = out.iterdir()
    assert listers(top) == [OWNER, MEMBER, STRANGER]
    log(fs, "team", 0o640)
    assert listers(top) == [OWNER, MEMBER]
    log(fs, "own", 0o600)
    log(fs, "later", 0o644)
    assert listers(top) == [OWNER]
    assert sorted(os.listdir(top)) == ["later", "open", "own", "team"]
    assert listers(out) == listers(top / "later") == [OWNER, MEMBER, STRANGER]
    run("chmod", "o+r", top)
    log(fs, "more", 0o600)
    assert STRANGER in listers(top)


def test_values_in_the_names_of_files_and_links_are_hidden_too(fs):
    need_root()
    fs.mount({TEMPLATE: "out/", "sink.files.prefix": VALUE, "sink.current.link": f"now/{VALUE}"})
    log(fs, "team", 0o640)
    assert listers(fs.source / "out") == listers(fs.source / "now") == [OWNER, MEMBER]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_a_link_leads_only_readers_to_a_path_with_values(fs, compression):
    need_root()
    fs.mount(
        {TEMPLATE: f"out/{VALUE}/", "sink.current.link": "now/log", "sink.compression": compression}
    )
    log(fs, "secret", 0o640)
    link = fs.source / "now/log"
    if compression == "gzip":  # which takes a link away
        assert not [path for path in (fs.source / "now").rglob("*") if path.is_symlink()]
        return
    assert "secret" not in os.readlink(link) and link.read_bytes() == b'{"k": "secret"}\n'
    assert succeeds(MEMBER, link.read_bytes)
    assert not succeeds(STRANGER, os.readlink, link.parent / os.readlink(link))
    log(fs, "open", 0o644)
    assert os.readlink(link).startswith("../out/open/")
