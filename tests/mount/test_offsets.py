"""What moves a file's offset, and when a file counts as another one."""

import os
import random
import sqlite3

import pytest
from harness import append, fails_with, need_program, need_root, run, wait_for

pytestmark = pytest.mark.passthrough

LARGE = b"".join(b"line %d of a large file\n" % n for n in range(50000))


@pytest.mark.parametrize(
    "reader",
    [
        "cat a.log > /dev/null",
        "cat a.log > ../copy",
        "cat a.log | cat > /dev/null",
        "cp a.log ../copy",
        "cp a.log copy",
        "cp a.log sink/",
        "dd if=a.log of=/dev/null bs=1000",
        "gzip -c a.log > /dev/null",
        "rsync a.log ../copy",
        "tar cf ../copy.tar a.log",
        'python3 -c \'import shutil; shutil.copyfile("a.log", "../copy")\'',
    ],
)
def test_reading_it_all_completes_it_and_an_append_reopens_it(fs, reader):
    fs.put("a.log", LARGE)
    assert fs.mount().state("a.log") == "PENDING"
    fs.shell(reader)
    assert (fs.state("a.log"), fs.offset("a.log")) == ("COMPLETED", len(LARGE))
    fs.shell("echo more >> a.log")
    assert (fs.state("a.log"), fs.offset("a.log")) == ("PENDING", len(LARGE))
    fs.shell(f"tail -c +{len(LARGE) + 1} a.log")
    assert fs.state("a.log") == "COMPLETED"


@pytest.mark.parametrize(
    "reader, offset",
    [("head -c 10 a.log", 10), ("tail -n 1 a.log", 0), ("ls -l; stat a.log; wc -c a.log", 0)],
)
def test_looking_at_it_does_not(fs, reader, offset):
    fs.put("a.log", LARGE)
    fs.mount().shell(reader)
    assert (fs.state("a.log"), fs.offset("a.log")) == ("PENDING", offset)


def send(path, start, piece, explicit, splice=False, until=None):
    """What sendfile or splice gives, in pieces, from an explicit offset or the file's own."""
    received, (out, into) = b"", os.pipe()
    with open(path, "rb", buffering=0) as file, open(out, "rb") as pipe, open(into, "wb"):
        file.seek(0 if explicit else start)
        while (at := start + len(received)) != until:
            count = piece if until is None else min(piece, until - at)
            source, offset = file.fileno(), at if explicit else None
            if splice:
                sent = os.splice(source, into, count, offset)
            else:
                sent = os.sendfile(into, source, offset, count)
            if sent == 0:
                break
            received += pipe.read(sent)
    return received


@pytest.mark.parametrize("splice", [False, True])
@pytest.mark.parametrize("explicit", [False, True])
def test_sendfile_and_splice_count_only_what_they_ask_for(fs, explicit, splice):
    generator = random.Random(1)
    sizes = [1, 4096, 4097, 20000, *(4096 * pages + 100 for pages in range(60, 100)), len(LARGE)]
    fs.mount()
    for size in sizes:
        path = fs.path / fs.put(str(size), LARGE[:size]).name
        piece = generator.choice([4096, 65536, 1 << 24])
        skipped = 4096 if explicit else 1  # an explicit start shows only to the page
        assert send(path, skipped, piece, explicit, splice) == LARGE[skipped:size]
        assert fs.offset(path.name) == 0
        until = generator.choice([size - 1, generator.randrange(size)])
        assert send(path, 0, piece, explicit, splice, until) == LARGE[:until]
        offset = fs.offset(path.name)
        assert offset <= until
        assert (
            send(path, offset, 1 << 24 if offset else piece, explicit, splice) == LARGE[offset:size]
        )
        assert fs.state(path.name) == "COMPLETED", (size, piece, offset)


def test_sendfile_may_resume_at_the_offset(fs):
    fs.put("a.log", LARGE[:20000])
    with open(fs.mount().path / "a.log", "rb", buffering=0) as file:
        file.read(100)
    assert send(fs.path / "a.log", 100, 19900, explicit=True) == LARGE[100:20000]
    assert fs.state("a.log") == "COMPLETED"


def test_sendfile_counts_on_a_file_that_was_just_written(fs):
    (fs.mount().path / "a.log").write_bytes(LARGE)
    reader = os.open(fs.path / "a.log", os.O_RDONLY)
    sent = os.sendfile(fs.open(fs.base / "copy", "wb").fileno(), reader, None, 1 << 24)
    os.close(reader)
    assert (sent, fs.state("a.log")) == (len(LARGE), "COMPLETED")


def test_cp_completes_a_sparse_file(fs):
    with open(fs.source / "a", "wb") as file:
        file.seek(1 << 20)
        file.write(b"middle")
        file.truncate(3 << 20)
    fs.mount().shell("cp a ../copy; cmp ../copy ../source/a")
    assert fs.state("a") == "COMPLETED"


def test_an_empty_file_needs_a_read(fs):
    fs.put("empty", b"")
    assert fs.mount().state("empty") == "PENDING"
    fs.shell("cat empty")
    assert fs.state("empty") == "COMPLETED"


def test_the_attributes(fs):
    fs.put("a.log", b"12345")
    listed = fs.mount().shell("getfattr -d a.log").stdout.splitlines()
    assert listed[1:-1] == [
        'user.completion.offset="0"',
        'user.completion.reason="It has not been read yet."',
        'user.completion.should_read="true"',
        'user.completion.state="PENDING"',
        'user.completion.strategy="eof"',
    ]
    with fails_with("ENOTSUP"):
        os.setxattr(fs.path / "a.log", "user.completion.state", b"COMPLETED")
    with fails_with("ENODATA"):
        fs.attribute("a.log", "due")
    assert fs.shell("cp -a a.log b.log").stderr == ""
    assert os.listxattr(fs.source / "b.log") == []


def test_the_read_back_off(fs):
    path = fs.put("app-2026-03-12.log")
    config = {
        "fs.completion.strategy.class": "scheduled",
        "completion.reader.users": str(os.geteuid()),
    }
    fs.mount(config, "2026-03-12T12:00:00Z")  # naming the reader matters before Linux 6.6
    answers = []
    for step in (
        lambda: None,
        lambda: fs.read(path.name),
        lambda: append(path, b"more\n"),
        lambda: fs.read(path.name),
        lambda: os.utime(path, (1, 1)),
        lambda: fs.read(path.name),
        lambda: fs.clock("2026-03-13T00:01:00Z"),
    ):
        step()
        answers.append(fs.attribute(path.name, "should_read"))
    assert answers == ["true", "false", "true", "false", "true", "false", "true"]


def test_an_override_overrules_persists_and_is_not_copied(fs):
    name = "user.completion.override"
    fs.put("a.log")
    path = fs.mount().path / "a.log"
    os.setxattr(path, name, b"COMPLETED")
    fs.crash()
    assert fs.remount().state("a.log") == "COMPLETED"
    assert name not in os.listxattr(path) and os.getxattr(path, name) == b"COMPLETED"
    fs.shell("cp -a a.log b.log")
    assert fs.state("b.log") == "PENDING"
    os.setxattr(path, name, b"PENDING")
    assert fs.state("a.log") == "PENDING"
    os.removexattr(path, name)
    assert fs.state("a.log") == "COMPLETED"
    with fails_with("EINVAL"):
        os.setxattr(path, name, b"SOON")


def test_only_the_named_users_reads_count(fs):
    need_root()
    fs.put("a.log")
    fs.mount({"completion.reader.users": ["nobody"]})
    fs.shell("cat a.log")
    fs.shell("cat a.log", user="daemon")
    assert fs.state("a.log") == "PENDING"
    fs.shell("cat a.log", user="nobody")
    assert fs.state("a.log") == "COMPLETED"


def rewrite(path, data):
    with open(path, "r+b") as file:
        file.truncate(0)
        file.write(data)


SAME_START = LARGE[:1024] + LARGE[1024:].upper()
REPLACEMENTS = {
    "replaced by rename": lambda path: run("sh", "-c", 'cp "$0" "$0~"; mv "$0~" "$0"', path),
    "truncated": lambda path: rewrite(path, LARGE[:10]),
    "regrown to the same size": lambda path: rewrite(path, LARGE.upper()),
    "regrown beyond": lambda path: rewrite(path, LARGE.upper() * 2),
    "same first kilobyte": lambda path: rewrite(path, SAME_START),
    "same first kilobyte, longer": lambda path: rewrite(path, SAME_START + b"more\n"),
}


@pytest.mark.parametrize("where", ["through", "underneath", "unmounted"])
@pytest.mark.parametrize("change", REPLACEMENTS)
def test_another_file_starts_at_0(fs, change, where):
    fs.put("a.log", LARGE)
    fs.mount().read("a.log")
    if where == "unmounted":
        fs.unmount()
    REPLACEMENTS[change]((fs.path if where == "through" else fs.source) / "a.log")
    if where == "unmounted":
        fs.remount()
    assert (fs.offset("a.log"), fs.state("a.log")) == (0, "PENDING")
    fs.read("a.log")
    assert fs.state("a.log") == "COMPLETED"


@pytest.mark.parametrize("where", ["through", "underneath", "unmounted"])
def test_the_same_bytes_on_the_same_inode_number_start_at_0(fs, where):
    fs.mount()
    # Another process may take the number first.
    for attempt in range(50):
        inode = fs.put(name := f"{attempt}.log", LARGE).stat().st_ino
        fs.read(name)
        if where == "unmounted":
            fs.unmount()
        path = (fs.path if where == "through" else fs.source) / name
        path.unlink()
        for spare in range(30):
            path.write_bytes(LARGE)
            if path.stat().st_ino == inode or spare == 29:
                break
            path.rename(f"{path}.{spare}")
        if where == "unmounted":
            fs.remount()
        assert (fs.offset(name), fs.state(name)) == (0, "PENDING")
        if (fs.source / name).stat().st_ino == inode:
            return
    pytest.skip("this file system does not use an inode number again")


@pytest.mark.parametrize("where", ["through", "underneath", "unmounted"])
def test_renames_and_hard_links_keep_the_offset(fs, where):
    fs.put("a.log", LARGE)
    fs.put("twin.log", LARGE)
    fs.mount().read("a.log")
    if where == "unmounted":
        fs.unmount()
    root = fs.path if where == "through" else fs.source
    run("sh", "-ec", "mkdir d; mv a.log d/b.log; ln d/b.log link; chmod 600 link", cwd=root)
    if where == "unmounted":
        fs.remount()
    assert [fs.state(name) for name in ("d/b.log", "link")] == ["COMPLETED"] * 2
    assert fs.state("twin.log") == "PENDING"
    append(fs.path / "link", b"more\n")
    assert [fs.state(name) for name in ("d/b.log", "link")] == ["PENDING"] * 2


@pytest.mark.parametrize("where", ["path", "source"])
@pytest.mark.parametrize("mode", ["create", "copytruncate"])
def test_logrotate(fs, mode, where):
    log = fs.put("app.log", LARGE)
    fs.mount().read("app.log")
    settings = fs.base / "logrotate.conf"
    settings.write_text(f"{getattr(fs, where)}/app.log {{\n rotate 2\n {mode}\n}}\n")
    run(need_program("logrotate"), "-f", "-s", fs.base / "logrotate.state", settings)
    append(log, LARGE.upper() + b"past the old offset\n")
    assert (fs.state("app.log"), fs.offset("app.log")) == ("PENDING", 0)
    assert fs.state("app.log.1") == ("COMPLETED" if mode == "create" else "PENDING")


def test_a_crash_never_moves_an_offset_forward(fs):
    generator = random.Random(1)
    fs.put("a.log", LARGE)
    fs.mount()
    for _ in range(5):
        start = fs.offset("a.log")
        with open(fs.path / "a.log", "rb", buffering=0) as file:
            end = start + len(os.pread(file.fileno(), generator.randrange(100000), start))
        fs.crash()
        assert fs.remount().offset("a.log") in (start, end)


def test_rows_of_vanished_files_are_pruned(fs):
    def rows():
        database = sqlite3.connect(f"file:{fs.state_folder}/state.db?mode=ro", uri=True)
        count = database.execute("SELECT count(*) FROM files").fetchone()[0]
        database.close()
        return count

    paths = [fs.put(f"{n}.log") for n in range(10)]
    fs.mount().shell("cat *.log")
    wait_for(lambda: rows() == 10)
    fs.shell("rm 0.log")
    wait_for(lambda: rows() == 9)
    for path in paths[1:8]:
        path.unlink()
    fs.remount()
    wait_for(lambda: rows() == 2)
    assert sorted(os.listdir(fs.view)) == ["8.log", "9.log"]
