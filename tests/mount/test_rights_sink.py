"""The sink gives no user what the directories of sink/ keep from them."""

import os
import pwd
import sqlite3

import pytest
from harness import BY_FIELD, FLAT, NOON, TEMPLATE, need_root, run

OWNER, OTHER = "daemon", "nobody"
OWNER_ID = pwd.getpwnam(OWNER).pw_uid
LINK = "sink.current.link"
TABLES = {**FLAT, "sink.data.format": "delimited"}
BOTH = {"sinks": {"own": {}, "other": {}}}


@pytest.fixture(autouse=True)
def as_root():
    need_root()


def give_directories(fs, mode=700):
    for name, user in (("own", OWNER), ("other", OTHER)):
        fs.shell(f"install -d -o {user} -g $(id -g {user}) -m {mode} sink/{name}")
    return fs


def seen_by(fs, user):
    return run("find", fs.source, "-printf", "%P %l\n", user=user, status=None).stdout


@pytest.mark.parametrize("end", ["flush", "crash"])
@pytest.mark.parametrize(
    "config",
    [
        {LINK: "current/${file:dir()}/${file:name()}"},
        {LINK: "current/${file:name()}", **BOTH},
        {TEMPLATE: "out/${record:value('/k')}/${YYYY()}"},
        {"sinks": {"own": {TEMPLATE: "lake/${record:value('/k')}/${YYYY()}"}}},
    ],
)
def test_names_and_values_of_a_private_directory_cannot_be_listed(fs, config, end):
    give_directories(fs.mount({**BY_FIELD, **config}, NOON))
    rows = f"""'{{"k":"SECRET","t":"{NOON}"}}' '{{"k":"SECRET","t":"2001-01-01T00:00:00Z"}}' bad"""
    fs.shell(f"printf '%s\\n' {rows.replace('SECRET', 'open')} >> sink/open")
    fs.shell(
        f"""mkdir sink/own/SECRET; cd sink/own/SECRET; printf '%s\\n' {rows} >> SECRET.log
        printf '\\0' > SECRET.bin; echo half > SECRET.part""",
        user=OWNER,
    )
    fs.wait_for_records(7)
    assert "SECRET" not in seen_by(fs, OTHER)
    getattr(fs, end)()
    fs.remount()
    assert "SECRET" not in seen_by(fs, OTHER)
    for user, word, count in ((OWNER, "SECRET", 5), (OTHER, "open", 3)):
        names = [name for name in fs.files() if word in name and not name.startswith("current")]
        assert len(names) == count and all(name in seen_by(fs, user) for name in names)


def test_a_directory_that_turns_private_closes_its_output_directory(fs):
    give_directories(fs.mount(clock=NOON), 755).shell(
        "cd sink/own; echo 1 > a; chmod 700 .; echo 2 > SECRET", user=OWNER
    )
    fs.flush()
    assert [name for name, _ in fs.output()][0] == "out/own/2026-03-12-12/SECRET_*"
    assert "SECRET" not in seen_by(fs, OTHER)


def test_a_private_directory_cannot_claim_what_others_share(fs):
    fs.mount(clock=NOON).shell("chmod 1777 sink; echo 1 > sink/a")
    fs.shell("cd sink; mkdir -m 700 2026-03-12-12; echo 2 > 2026-03-12-12/SECRET", user=OWNER)
    fs.flush()
    assert "out/2026-03-12-12/a_" in seen_by(fs, OTHER) and "SECRET" not in seen_by(fs, OTHER)


def test_a_header_is_recalled_only_for_its_owner(fs):
    fs.mount(TABLES).shell("chmod 1777 sink")
    fs.shell("umask 077; printf 'SECRET,b\\n1,2\\n' > sink/x; rm sink/x", user=OWNER)
    fs.shell("printf 'c,d\\n3,4\\n' >> sink/x; rm sink/x", user=OTHER)
    fs.shell("echo 5,6 >> sink/x", user=OWNER)
    fs.flush()
    assert sorted(fs.files().values()) == [b"SECRET,b\n1,2\n", b"SECRET,b\n5,6\n", b"c,d\n3,4\n"]


def test_a_header_with_no_owner_counts_for_the_directorys_only_writer(fs):
    give_directories(fs.mount(TABLES)).shell("chmod 1777 sink")
    fs.unmount()
    database = sqlite3.connect(fs.state_folder / "state.db")
    with database:
        for path in (b"own/x", b"x"):
            database.execute("INSERT INTO headers (path, header) VALUES (?, ?)", (path, b"a,b\n"))
    database.close()
    fs.mount(TABLES).shell("echo 1,2 >> sink/own/x; echo 3,4 >> sink/x", user=OWNER)
    fs.flush()
    assert sorted(fs.files().values()) == [b"3,4\n", b"a,b\n1,2\n"]


def test_each_user_has_a_share_of_remembered_headers(fs):
    give_directories(fs.mount(TABLES)).shell("printf 'a,b\\n1,2\\n' > sink/own/x", user=OWNER)
    script = "for n in {1..120}; do printf 'a,%060000d\\n' 0 > sink/other/$n; done"
    fs.shell(script, user=OTHER)
    fs.shell("echo 3,4 >> sink/own/x", user=OWNER)
    fs.flush()
    assert b"a,b\n3,4\n" in fs.files().values()
    fs.unmount()
    database = sqlite3.connect(fs.state_folder / "state.db")
    [(size,)] = database.execute("SELECT sum(length(header)) FROM headers")
    database.close()
    assert 3 << 20 < size < 5 << 20


def test_named_sinks_share_no_default_directory_and_take_no_link(fs):
    give_directories(fs.mount({LINK: "current/${file:name()}", **BOTH}, NOON), 755)
    fs.shell("echo real > sink/own/a", user=OWNER)
    fs.shell("cd sink/other; mkdir own; echo forged > own/a; echo forged > a", user=OTHER)
    fs.flush()
    assert fs.output("out/own") == [("2026-03-12-12/a_*", b"real\n")]
    assert (fs.source / "current/a").read_bytes() == b"real\n"


def test_a_field_cannot_lead_into_another_sinks_directory(fs):
    fs.mount({TEMPLATE: "out/${record:value('/k')}", "sinks": {"b": {TEMPLATE: "out/b/"}}}, NOON)
    fs.shell("""printf '{"k":"%s"}\\n' a b > sink/f""")
    fs.flush()
    assert [name for name, _ in fs.output()] == ["errors/2026-03-12/f_*", "out/a/f_*"]


@pytest.mark.parametrize("link, file", [("victim/log", "link"), ("victim", "link/log")])
def test_a_replay_follows_only_roots_links(fs, link, file):
    log = fs.put("victim/log")
    (fs.source / "link").symlink_to(link)
    os.lchown(fs.source / "link", OWNER_ID, -1)
    command = ["settlefs", "replay", "--name", "f", fs.mount(FLAT).path / file]
    assert "symbolic link" in run(*command, status=1).stderr and log.exists()
    os.lchown(fs.path / "link", 0, -1)
    run(*command)
    assert not log.exists()


@pytest.mark.parametrize("origin", ["other/f", "other/new/f", "f"])
def test_a_replay_goes_only_where_the_files_owner_may_write(fs, origin):
    give_directories(fs.mount(clock=NOON))
    file = fs.put("errors/SECRET")
    os.chown(file, OWNER_ID, -1)
    os.setxattr(file, "user.sink.origin", origin.encode())
    assert "may not write" in run("settlefs", "replay", file, status=1).stderr
    run("settlefs", "replay", "--name", "own/SECRET", file)
    fs.flush()
    [name] = fs.files()
    assert (fs.source / name).stat().st_mode & 0o777 == 0o600
    assert "SECRET" not in seen_by(fs, OTHER)
