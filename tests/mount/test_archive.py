"""Archives: manifests, verify, restore, and the check before the last local copy goes."""

import gzip
import hashlib
import os
import pty
import shutil
import subprocess
import time

import pytest
from harness import json_lines, need_root, run, tree, wait_for
from stores import S3, Azurite, Hdfs, LocalStore, Remote
from test_consumers import MARCH_12, backlog, put

DAY = 86400
KEEP = {"retention.keep": "1h"}


def day(number, host="a"):
    return b"".join(b"2026-03-%02dT10:00:0%dZ %s\n" % (number, n, host.encode()) for n in range(3))


def config(destination, **more):
    consumer = {"consumer.destination": destination, "consumer.archive": True, **more}
    return {"consumers": {"a": consumer}}


class Archive:
    def __init__(self, fs):
        self.fs, self.path = fs, fs.base / "archive"
        self.destination = f"rclone::local:{self.path}"

    def mount(self, top=None, **more):
        self.fs.mount({**config(self.destination, **more), **(top or {})})
        return self

    def ship(self, *numbers):
        for number in numbers:
            put(self.fs, f"web/app.log.{10 - number}", day(number), MARCH_12 + (number - 12) * DAY)
        self.flush()
        return self

    def flush(self):
        run("settlefs", "flush", "--timeout", "60s", self.fs.path)

    def manifests(self):
        return sorted(self.path.glob("_manifests/*/*/*.jsonl"))

    def files(self):
        return sorted(self.path.glob("web/*"))

    def entries(self):
        return [line for m in self.manifests() for line in json_lines(m.read_text())[1:]]


def problems(place, *options, **how):
    result = run("settlefs", "verify", "--json", *options, place, status=None, **how)
    found = {line["path"]: line["problem"] for line in json_lines(result.stdout)}
    assert result.returncode == bool(found), result.stderr
    return found


def change_a_byte(path):
    path.write_bytes(b"X" + path.read_bytes()[1:])


@pytest.fixture
def archive(fs):
    return Archive(fs)


def test_manifests_form_a_chain_and_describe_each_file(archive):
    archive.mount().ship(1).ship(2)
    first, second = archive.manifests()
    headings = [json_lines(m.read_text())[0] for m in (first, second)]
    assert [h["previous"] for h in headings] == [
        None,
        hashlib.sha256(first.read_bytes()).hexdigest(),
    ]
    entry = archive.entries()[0]
    digest = hashlib.sha256(day(1)).hexdigest()
    assert entry.pop("id") and entry == {
        "path": "web/app.log-20260301T000102Z",
        "source": "web/app.log.9",
        "log": "web/app.log",
        "size": len(day(1)),
        "sha256": digest,
        "stored_size": len(day(1)),
        "stored_sha256": digest,
        "lines": 3,
        "earliest": "2026-03-01T10:00:00+00:00",
        "latest": "2026-03-01T10:00:02+00:00",
        "modified_ns": (MARCH_12 - 11 * DAY) * 10**9,
        "uid": os.geteuid(),
        "gid": os.getegid(),
        "mode": "0644",
    }
    assert first.stat().st_mode & 0o077 == 0


def test_verify_names_what_is_missing_or_changed(archive):
    archive.mount().ship(1).ship(2, 3, 4).ship(5).ship(6).fs.unmount()
    assert not problems(archive.destination, "--read") and not problems(archive.path)
    _, gone, changed, cut, *_ = archive.files()
    gone.unlink()
    change_a_byte(changed)
    os.truncate(cut, 5)
    manifests = archive.manifests()
    manifests[2].unlink()
    name = lambda path: str(path.relative_to(archive.path))  # noqa: E731
    expected = {name(gone): "missing", name(cut): "changed", name(manifests[2]): "missing"}
    assert problems(archive.destination) == expected
    *table, _ = run("settlefs", "verify", archive.destination, status=1).stdout.splitlines()
    assert dict(line.split() for line in table) == {"PATH": "PROBLEM", **expected}
    assert problems(archive.destination, "--read") == {**expected, name(changed): "changed"}
    manifests[0].write_text(manifests[0].read_text().replace("0644", "0666"))
    assert problems(archive.destination)[name(manifests[0])] == "changed"
    assert "is in no manifest" in run("settlefs", "verify", archive.path, status=1).stderr


def test_verify_on_a_mount_sends_again_what_is_still_here(archive):
    fs = archive.mount().ship(1, 2, 3).ship(4).fs
    gone, changed, lost, _ = archive.files()
    before = {path: path.read_bytes() for path in archive.manifests()}
    for path in (gone, lost, archive.manifests()[-1], fs.source / "web/app.log.7"):
        path.unlink()
    change_a_byte(changed)
    assert len(problems(fs.path, "--read")) == 4
    archive.flush()
    assert problems(fs.path, "--read") == {str(lost.relative_to(archive.path)): "missing"}
    assert all(path.read_bytes() == data for path, data in before.items())
    assert {day(1), day(2)} <= {path.read_bytes() for path in archive.files()}


@pytest.mark.parametrize("harm", [os.unlink, change_a_byte])
@pytest.mark.parametrize(
    "more", [{}, pytest.param({"consumer.compression": "gzip"}, marks=pytest.mark.slow)]
)
def test_retention_takes_only_what_the_archive_still_has(archive, harm, more):
    fs = archive.mount(**more).ship(1).fs
    harm(archive.files()[0])
    fs.reload({**config(archive.destination, **more), **KEEP})
    wait_for(lambda: not tree(fs.source))
    assert not problems(archive.destination, "--read")
    data = (archive.path / archive.entries()[-1]["path"]).read_bytes()
    assert (gzip.decompress(data) if more else data) == day(1)


@pytest.mark.slow
def test_retention_waits_for_a_manifest_and_for_a_store_that_is_down(fs):
    store = LocalStore(fs)
    settings = config(Remote(fs, store).destination)
    put(fs, "app.log.1")
    fs.mount(settings, env=store.env)
    wait_for(lambda: backlog(fs)["acknowledged"] == 1)
    store.stop()
    fs.reload({**settings, **KEEP})
    assert "until the archive a" in wait_for(lambda: fs.status()["retention"]["last_error"])
    assert list(tree(fs.source)) == ["app.log.1"]
    store.start()
    fs.flush()
    wait_for(lambda: not tree(fs.source))
    assert any("_manifests" in name for name in tree(store.root))


def test_what_was_delivered_before_it_was_an_archive_is_listed_and_not_doubled(archive):
    fs = archive.fs
    fs.mount({"consumers": {"a": {"consumer.destination": archive.destination}}})
    archive.ship(1, 2)
    fs.reload(config(archive.destination))
    archive.flush()
    assert len(archive.entries()) == len(archive.files()) == 2


@pytest.mark.parametrize("end", ["unmount", "crash"])
def test_a_delivery_is_listed_though_the_mount_ends(archive, end):
    put(archive.fs, "web/app.log.1")
    fs = archive.mount().fs
    wait_for(lambda: backlog(fs)["acknowledged"] == 1)
    getattr(fs, end)()
    if end == "crash":
        fs.remount()
        wait_for(archive.entries)
    assert len(archive.entries()) == 1


def test_a_users_file_is_no_manifest(archive):
    put(archive.fs, "_manifests/h/c/1-2026-03-11.jsonl", b"{}\n")
    put(archive.fs, "_manifests/h/c/1-2026-03-12.jsonl", b"{}\n", MARCH_12 + 60)
    archive.mount().flush()
    (entry,) = archive.entries()
    assert not entry["path"].startswith("_manifests/") and not problems(archive.destination)


def test_restore_gives_files_back_as_they_were_and_overwrites_nothing(archive):
    need_root()
    fs, back = archive.fs, archive.fs.base / "back"
    private = fs.put("db/q.log.1", b"no time\n")
    os.chown(private, 4001, 4002)
    private.chmod(0o640)
    os.utime(private, ns=(0, MARCH_12 * 10**9 + 123456789))
    archive.mount().ship(1, 2, 3).fs.unmount()

    def restore(*options, status=0):
        return run("settlefs", "restore", *options, archive.destination, back, status=status)

    restore("--since", "2026-03-02T10:00:02Z", "--until", "2026-03-03T10:00:00Z")
    assert list(tree(back).values()) == [day(2)]
    restore("--match", "q.log")
    status = next(back.glob("db/*")).stat()
    assert (status.st_uid, status.st_gid, status.st_mode & 0o7777) == (4001, 4002, 0o640)
    assert status.st_mtime_ns == private.stat().st_mtime_ns
    assert "2 files restored" in restore().stdout and len(tree(back)) == 4
    first, second, _ = sorted(back.glob("web/*"))
    first.write_bytes(b"mine")
    second.unlink()
    change_a_byte(archive.files()[1])
    said = restore(status=1).stderr
    assert "another file has its name" in said and "it is changed in the archive" in said
    assert first.read_bytes() == b"mine" and len(tree(back)) == 3


def test_a_path_in_a_manifest_cannot_lead_out(archive):
    archive.mount().ship(1).fs.unmount()
    (manifest,) = archive.manifests()
    manifest.write_text(manifest.read_text().replace('"web/app.log-', '"../archive/web/app.log-'))
    back = archive.fs.base / "deep/back"
    assert "is changed" in run("settlefs", "restore", archive.path, back, status=1).stderr
    assert not tree(back.parent)


@pytest.mark.parametrize("more", [{}, {"consumer.compression": "zstd"}])
@pytest.mark.parametrize(
    "way", ["settlefs restore . back", "cp -rp $0/web back", "cp -r $0/web back", "cp $0/web/* web"]
)
@pytest.mark.slow
def test_a_file_that_comes_back_is_neither_shipped_nor_taken(archive, way, more):
    fs = archive.mount(KEEP, **more).ship(1).fs
    wait_for(lambda: not tree(fs.source))
    fs.flush()
    # Files are stamped by a coarse clock, and one born in the tick of the removal seems gzip's.
    later = time.time_ns() + 1_000_000
    wait_for(lambda: fs.put("../tick").stat().st_mtime_ns > later)
    run("sh", "-ec", way, archive.path, cwd=fs.path)
    (name,) = tree(fs.source)
    fs.put("web/app.log")
    os.setxattr(fs.path / name, "user.completion.override", b"COMPLETED")
    archive.ship(2)
    wait_for(lambda: not (fs.source / "web/app.log.8").exists())
    assert (fs.source / name).exists() and len(archive.entries()) == 2
    assert fs.remount().attribute(name, "expires") > "2026-04"


def test_mistakes_are_named(fs):
    said = run(
        "settlefs",
        "check",
        fs.configure({"consumers": {"a": {"consumer.archive": True}}}),
        status=2,
    )
    assert "needs a consumer.destination" in said.stderr
    assert (
        "no manifests" in run("settlefs", "verify", f"rclone::local:{fs.source}", status=1).stderr
    )
    assert "no consumer with" in run("settlefs", "verify", fs.mount().path, status=1).stderr
    assert "is not a time" in run("settlefs", "restore", "--since=x", fs.path, "d", status=2).stderr


def test_progress_shows_on_a_terminal(archive):
    archive.mount().ship(1)
    screen, terminal = pty.openpty()
    subprocess.run(["settlefs", "verify", archive.path], stderr=terminal, check=True, timeout=60)
    os.close(terminal)
    assert b"listing the archive" in os.read(screen, 4096)
    os.close(screen)


@pytest.mark.parametrize(
    "kind",
    [LocalStore, *(pytest.param(k, marks=pytest.mark.services) for k in (S3, Hdfs, Azurite))],
)
@pytest.mark.slow
def test_four_hosts_that_are_lost_are_restored_from_their_manifests(new_fs, kind):
    owner = new_fs()
    store = kind(owner)
    destination = Remote(owner, store).destination
    hosts = {name: new_fs() for name in "abcd"}
    layout = {"consumer.directory.template": "${YYYY()}/${file:dir()}"}

    def write(number):
        for name, fs in hosts.items():
            put(fs, f"web/{name}.log.{number}", day(number, name), MARCH_12 - number * DAY)

    for name, fs in hosts.items():
        more = {**layout, **({"consumer.compression": "gzip"} if name in "ab" else {})}
        fs.mount({**config(destination, **more), **KEEP}, env=store.env)
    write(1)
    hosts["a"].kill_server()
    wait_for(lambda: not tree(hosts["b"].source), 90)
    if kind is not Hdfs:  # which takes long to start again
        store.stop()
    write(2)
    hosts["c"].crash()
    hosts["c"].remount()
    if kind is not Hdfs:
        store.start()
    write(3)
    for fs in hosts.values():
        run("settlefs", "flush", "--timeout", "90s", fs.path)
    for fs in hosts.values():
        wait_for(lambda: not tree(fs.source), 90)
        fs.crash()
        shutil.rmtree(fs.state_folder)
    assert not problems(destination, "--read", env=store.env)
    run("settlefs", "restore", destination, owner.source, env=store.env)
    lines = b"".join(
        gzip.decompress(data) if name.endswith(".gz") else data
        for name, data in tree(owner.source).items()
    )
    expected = b"".join(day(number, name) for name in hosts for number in (1, 2, 3))
    assert sorted(lines.splitlines()) == sorted(expected.splitlines())


def test_retention_writes_a_lost_manifest_again_first(archive):
    fs = archive.mount().ship(1).fs
    shutil.rmtree(archive.path / "_manifests")
    fs.reload({**config(archive.destination), **KEEP})
    wait_for(lambda: not tree(fs.source))
    assert len(archive.entries()) == 1


def test_a_restore_after_a_lost_state_has_each_file_once_and_private(archive):
    fs, back = archive.fs, archive.fs.base / "back"
    put(fs, "we\tb/app.log.1", day(1))
    (fs.source / "we\tb").chmod(0o700)
    archive.mount(**{"consumer.compression": "zstd"}).flush()
    fs.unmount()
    shutil.rmtree(fs.state_folder)
    run("gzip", fs.source / "we\tb/app.log.1")
    fs.remount()
    archive.flush()
    assert len(archive.entries()) == 2 and not run("settlefs", "verify", fs.path).stderr
    run("settlefs", "restore", fs.path, back)
    assert len(tree(back)) == 1 and (back / "we\tb").stat().st_mode & 0o777 == 0o700
