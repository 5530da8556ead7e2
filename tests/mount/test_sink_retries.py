"""A file that fails is tried again, and holds up none of those that are in order behind it."""

import contextlib

from harness import FLAT, anonymous, append, need_root, run, tree, wait_for


@contextlib.contextmanager
def immutable(path):
    need_root()
    run("chattr", "+i", path)
    try:
        yield
    finally:
        run("chattr", "-i", path)


def states(fs):
    return [file["state"] for file in fs.status()["open_files"]]


def test_an_output_that_cannot_be_renamed_holds_up_no_other_in_its_directory(fs):
    append(fs.mount(FLAT).sink / "f", b"stuck\n")
    fs.wait_for_records(1)
    (stuck,) = (fs.source / "out").iterdir()
    with immutable(stuck):
        for count in (1, 2, 3):
            run("settlefs", "flush", fs.path, status=1)
            (fs.sink / "f").write_bytes(b"fine\n")
            others = {name: data for name, data in fs.files().items() if "_tmp_" not in name}
            assert anonymous(others) == [("out/f_*", b"fine\n")] * count
        assert states(fs) == ["failing"]
    wait_for(lambda: states(fs) == [])
    assert sorted(fs.output()) == [("out/f_*", b"fine\n")] * 3 + [("out/f_*", b"stuck\n")]


def test_a_staged_file_that_cannot_be_removed_holds_up_no_other_of_its_name(fs):
    (fs.mount(FLAT).sink / "f.part").write_bytes(b"first\n")
    (stuck,) = fs.base.rglob("settlefs-spool/_tmp_*")
    with immutable(stuck):
        (fs.sink / "f.part").rename(fs.sink / "f")
        wait_for(lambda: states(fs) == ["failing"])
        (fs.sink / "f.part").write_bytes(b"second\n")
        (fs.sink / "f.part").rename(fs.sink / "f")
        run("settlefs", "flush", fs.path, status=1)
        assert sorted(tree(fs.source / "out").values()) == [b"first\n", b"second\n"]
    fs.flush()
    assert not stuck.exists()
    assert sorted(fs.files().values()) == [b"first\n", b"second\n"]
