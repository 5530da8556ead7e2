"""Consumers: each gets every completed file once, under a name that no other file has had."""

import gzip
import json
import os
import pwd
import shutil
import signal
import time

import pytest
from harness import (
    FLAT,
    NOON,
    STRATEGY,
    append,
    fails_with,
    need_program,
    need_root,
    run,
    tree,
    wait_for,
)
from servers import Log4j2
from test_disk_trouble import fill
from test_power_cuts import Machine

MARCH_12 = 1773273662  # 2026-03-12T00:01:02Z
OLD = {STRATEGY: "idle", "completion.idle.timeout": "1h"}


def mount(fs, config=OLD, **consumers):
    return fs.mount({**config, "consumers": consumers or {"a": {}}})


def outbox(fs, name="a"):
    return fs.path / ".outbox" / name


def owed(fs, name="a"):
    return tree(outbox(fs, name))


def is_empty(fs, name="a"):
    """Reads no file, since a command or a transfer may be taking it."""
    return not any(files for _, _, files in os.walk(outbox(fs, name)))


def put(fs, name, data=b"a line\n", modified=MARCH_12):
    """In one step, so that no one sees it with another time."""
    staged = fs.base / "staged"
    staged.write_bytes(data)
    os.utime(staged, (modified, modified))
    (fs.source / name).parent.mkdir(parents=True, exist_ok=True)
    staged.rename(fs.source / name)


def backlog(fs, name="a"):
    return fs.status()["consumers"][name]


def copier(target):
    """A command that fails while `target` is missing, and would show a repeat."""
    script = """trap 'rm -f "$0/.part$$"' EXIT
        cat "$1" > "$0/.part$$" && cat "$0/.part$$" >> "$0/${1##*/}"
        """
    return {"consumer.command": ["sh", "-c", f"exec 2> /dev/null; {script}", str(target)]}


def test_an_outbox_is_the_view_less_what_was_acknowledged(fs):
    for name in ("a.log", "web/b.log"):
        put(fs, name)
    fs.put("live.log")
    mount(fs, a={}, b={"match": "web/**"})
    assert sorted(os.listdir(fs.path / ".outbox")) == ["a", "b"]
    assert ".outbox" not in os.listdir(fs.path)
    assert list(owed(fs)) == ["a.log", "web/b.log"] and list(owed(fs, "b")) == ["web/b.log"]
    assert [fs.attribute(name, "owed") for name in ("web/b.log", "live.log")] == ["a,b", ""]
    assert (backlog(fs)["owed_files"], backlog(fs)["owed_bytes"]) == (2, 14)
    with fails_with("EBUSY"):
        (fs.view / "web/b.log").unlink()
    with fails_with("ENOTEMPTY"):
        (outbox(fs) / "web").rmdir()
    with fails_with("EROFS"):
        (outbox(fs) / "new").touch()
    run("find", outbox(fs), "-mindepth", "1", "-delete")
    assert owed(fs) == {} and len(tree(fs.source)) == 3 and fs.offset("a.log") == 0
    assert fs.remount().attribute("web/b.log", "owed") == "b" and owed(fs) == {}
    (outbox(fs, "b") / "web/b.log").unlink()
    (fs.view / "web/b.log").unlink()
    assert [backlog(fs)[key] for key in ("acknowledged", "missed", "owed_files")] == [2, 0, 0]


def test_a_long_listing_has_each_file_once_also_while_they_are_removed(fs):
    for number in range(3000):
        fs.put(f"d{number % 2}/{number:0200}", modified=MARCH_12)
    mount(fs)
    listing = os.scandir(outbox(fs) / "d0")
    first = [next(listing).name for _ in range(500)]
    for name in first:
        (outbox(fs) / "d0" / name).unlink()
    fs.kill_server()
    assert sorted(first + [e.name for e in listing]) == sorted(os.listdir(fs.source / "d0"))


def test_there_is_no_outbox_without_consumers_and_receipts_outlast_a_reload(fs):
    for name in "12":
        put(fs, name)
    assert not (fs.mount(OLD).path / ".outbox").exists()
    assert not (fs.state_folder / "consumers.db").exists()
    fs.reload({**OLD, "consumers": {"a": {}}})
    (outbox(fs) / "1").unlink()
    fs.reload({**OLD, "consumers": {"b": {}}})
    assert not outbox(fs).exists() and list(owed(fs, "b")) == ["1", "2"]
    fs.reload(OLD)
    assert not (fs.path / ".outbox").exists()
    fs.reload({**OLD, "consumers": {"a": {}}})
    assert list(owed(fs)) == ["2"]


def test_a_rename_keeps_an_acknowledgement_and_growth_undoes_it(fs):
    put(fs, "report.csv", b"1\n")
    (outbox(mount(fs)) / "report.csv").unlink()
    (fs.source / "done").mkdir()
    os.rename(fs.source / "report.csv", fs.source / "done/report.csv")
    os.utime(fs.source / "done/report.csv", (MARCH_12 - 1, MARCH_12 - 1))
    assert owed(fs) == {}
    put(fs, "report.csv", b"1\n")
    assert list(owed(fs)) == ["report.csv-20260312T000102Z"]
    append(fs.source / "report.csv", b"2\n")
    os.utime(fs.source / "report.csv", (MARCH_12, MARCH_12))
    with fails_with("ENOENT"):
        (outbox(fs) / "report.csv-20260312T000102Z").unlink()
    assert owed(fs) == {"report.csv-20260312T000102Z-2": b"1\n2\n"}
    assert backlog(fs)["missed"] == 0


def test_a_file_that_is_renamed_and_grows_unseen_is_not_missed(fs):
    put(fs, "a.log")
    assert list(owed(mount(fs))) == ["a.log"]
    fs.unmount()
    append(fs.source / "a.log", b"more\n")
    os.utime(fs.source / "a.log", (MARCH_12, MARCH_12))
    os.rename(fs.source / "a.log", fs.source / "b.log")
    assert list(owed(fs.remount())) == ["b.log"] and backlog(fs)["missed"] == 0


def test_a_restored_source_is_not_offered_again(fs):
    for name in "12":
        put(fs, name, name.encode())
    (outbox(mount(fs)) / "1").unlink()
    fs.unmount()
    run("cp", "-a", fs.source, fs.base / "copy")
    shutil.rmtree(fs.source)
    os.rename(fs.base / "copy", fs.source)
    assert list(owed(fs.remount())) == ["2"] and backlog(fs)["missed"] == 0


@pytest.mark.parametrize("packer", ["gzip -k", "zstd -q", "zstd -q <"])
def test_a_compressed_copy_is_the_same_file(fs, packer):
    need_program(packer.split()[0])
    put(fs, "app.log.1", b"".join(b"%d\n" % n for n in range(50000)))
    events = mount(fs, a={}, b={}).follow_events()
    (outbox(fs) / "app.log-20260312T000102Z").unlink()
    piped = "> app.log.1.zst; touch -r app.log.1 app.log.1.zst" * packer.endswith("<")
    run("sh", "-ec", f"{packer} app.log.1 {piped}", cwd=fs.source)
    assert owed(fs) == {} and list(owed(fs, "b")) == ["app.log-20260312T000102Z"]
    (fs.source / "app.log.1").unlink()
    extension = ".gz" if "gzip" in packer else ".zst"
    assert owed(fs) == {} and list(owed(fs, "b")) == ["app.log-20260312T000102Z" + extension]
    (fs.source / f"app.log.1{extension}").unlink()
    wait_for(lambda: backlog(fs, "b")["held_files"] == 1)
    (outbox(fs, "b") / f"app.log-20260312T000102Z{extension}").unlink()
    seen = [json.loads(events.stdout.readline()) for _ in range(3)]
    assert [(event["event"], event.get("consumer")) for event in seen] == [
        ("acknowledged", "a"),
        ("completed", None),
        ("acknowledged", "b"),
    ]
    assert len({event["id"] for event in seen}) == 1
    assert [backlog(fs, name)["missed"] for name in "ab"] == [0, 0]


@pytest.mark.parametrize("change", ["gzip a.log", "mv a.log a.old", "mv a.log a.held"])
def test_a_debt_outlasts_a_name_that_the_match_leaves_out(fs, change):
    put(fs, "a.log")
    put(fs, "other.old", b"never owed\n")
    held = {**OLD, "rules": [{"match": "*.held", STRATEGY: "never"}]}
    assert list(owed(mount(fs, held, a={"match": "*.log"}))) == ["a.log"]
    run(*change.split(), cwd=fs.source)
    assert len(owed(fs)) == (0 if "held" in change else 1)
    fs.unmount()
    assert len(owed(mount(fs, {**OLD, "retention.keep": "1000d"}, a={"match": "*.log"}))) == 1
    assert backlog(fs)["missed"] == 0
    fs.reload({**OLD, "consumers": {"a": {"match": "*.csv"}}})
    assert owed(fs) == {}


def test_an_archive_that_is_written_after_its_namesake_has_gone_is_a_new_file(fs):
    start = b"x" * 100_000
    put(fs, "a.csv", start + b"1")
    (outbox(mount(fs)) / "a.csv").unlink()
    (fs.source / "a.csv").unlink()
    assert owed(fs) == {}
    put(fs, "a.csv.gz", gzip.compress(start + b"2"), time.time() + 1)
    os.setxattr(fs.path / "a.csv.gz", "user.completion.override", b"COMPLETED")
    assert list(owed(fs)) == ["a.csv.gz"]


def test_a_destination_in_the_source_is_refused_unless_a_match_may_leave_it_out(fs):
    inside = {"consumer.destination": f"rclone::local:{fs.source}/archive"}
    mount(fs, a={**inside, "match": "!archive/"}).configure({"consumers": {"a": inside}})
    assert "is in the source" in fs.log
    assert "is in the source" in run("settlefs", "reload", fs.path, status=2).stderr


def test_a_file_that_is_rotated_and_compressed_while_it_is_copied_is_acknowledged(fs):
    put(fs, "app.log.1")
    mount(fs, a={}, b={})
    name = "app.log-20260312T000102Z"
    reader = fs.open(outbox(fs) / name, "rb")
    os.rename(fs.source / "app.log.1", fs.source / "app.log.2")
    assert os.listdir(outbox(fs)) == os.listdir(outbox(fs, "b")) == [name]
    run("gzip", fs.source / "app.log.2")
    assert reader.read() == b"a line\n"
    status = (outbox(fs) / name).stat()
    assert (status.st_size, status.st_mtime) == (7, MARCH_12)
    with fails_with("ENOENT"):
        (outbox(fs) / name).read_bytes()
    with fails_with("ENOENT"):  # this one never opened it
        (outbox(fs, "b") / name).unlink()
    (outbox(fs) / name).unlink()
    assert owed(fs) == {} and list(owed(fs, "b")) == [name + ".gz"]


def test_days_with_the_same_bytes_are_different_files(fs):
    put(fs, "app.log.1", b"quiet\n")
    put(fs, "app.log.2.gz", gzip.compress(b"quiet\n"), MARCH_12 - 86400)
    assert list(owed(mount(fs))) == ["app.log-20260311T000102Z.gz", "app.log-20260312T000102Z"]


def test_a_marker_comes_after_the_files_of_its_directory(fs):
    config = {**FLAT, "sink.success.marker": "_SUCCESS", "consumers": {"a": {}, "b": {}}}
    fs.mount(config, NOON).shell("echo 1 > sink/x; echo 2 > sink/y")
    fs.clock("2026-03-12T14:00:00Z")
    first, second = owed(fs)
    (outbox(fs) / first).unlink()
    assert list(owed(fs)) == [second] and not (outbox(fs) / "out/_SUCCESS").exists()
    (outbox(fs) / second).unlink()
    assert list(owed(fs)) == ["out/_SUCCESS"] and list(owed(fs, "b")) == [first, second]


@pytest.mark.parametrize(
    "shipper",
    [
        "rclone move {outbox} {target}",
        "rsync -r --remove-source-files {outbox}/ {target}",
        "cp -r {outbox}/. {target}; find {outbox} -mindepth 1 -delete",
    ],
    ids=["rclone", "rsync", "find"],
)
@pytest.mark.parametrize("user", [None, "nobody"])
def test_shippers_empty_an_outbox(fs, shipper, user):
    need_root()
    need_program(shipper.split()[0])
    for name in ("a.log.1", "web/b.log", "shared/c.log"):
        put(fs, name)
    (fs.source / "shared").chmod(0o700)
    run(need_program("setfacl"), "-m", "u:nobody:rx", fs.source / "shared")
    before, target = tree(fs.source), fs.base / "target"
    target.mkdir()
    target.chmod(0o777)
    mount(fs, a={"consumer.user": user} if user else {})
    script = shipper.format(outbox=outbox(fs), target=target)
    run("sh", "-ec", script, user=user, env={"HOME": target})
    assert list(tree(target)) == ["a.log-20260312T000102Z", "shared/c.log", "web/b.log"]
    assert owed(fs) == {} and tree(fs.source) == before


def test_only_its_user_acknowledges_and_reads_no_more_than_in_the_mirror(fs):
    need_root()
    for name in ("open", "secret", "private/file"):
        put(fs, name)
    (fs.source / "secret").chmod(0o600)
    (fs.source / "private").chmod(0o700)
    mount(fs, a={"consumer.user": "nobody"}, b={})
    refused = [
        ("nobody", "cat", outbox(fs) / "secret"),
        ("nobody", "rm", outbox(fs) / "private/file"),
        ("nobody", "rm", outbox(fs, "b") / "open"),
        ("nobody", "rm", fs.path / "open"),
        (pwd.getpwuid(1).pw_name, "rm", outbox(fs) / "open"),
    ]
    for user, *command in refused:
        assert "Permission denied" in run(*command, user=user, status=1).stderr
    assert len(owed(fs)) == len(owed(fs, "b")) == 3


def test_a_failing_command_is_shown_and_tried_again(fs):
    put(fs, "odd \n'name")
    mount(fs, a=copier(fs.base / "target"))
    assert "exited with status" in wait_for(lambda: backlog(fs)["last_error"])
    assert "odd \\x0a'name: it exited" in run("settlefs", "status", fs.path).stdout
    (fs.base / "target").mkdir()
    fs.flush()
    wait_for(lambda: backlog(fs)["acknowledged"] == 1)
    assert tree(fs.base / "target") == {"odd \n'name": b"a line\n"}


def test_a_destination_is_never_overwritten_and_gets_any_name(fs):
    need_program("rclone")
    target = fs.base / "target"
    target.mkdir()
    (target / "taken.log").write_bytes(b"another host's\n")
    for name in ("taken.log", "same.log", os.fsdecode(b"d/caf\xe9 *.log")):
        put(fs, name)
    shutil.copy2(fs.source / "same.log", target)
    mount(fs, a={"consumer.destination": f"rclone::local:{target}"})
    wait_for(lambda: backlog(fs)["acknowledged"] == 3)
    files = tree(target)
    assert files.pop("taken.log") == b"another host's\n"
    assert [name[:6] for name in files] == ["d/caf%", "same.l", "taken_"]
    assert set(files.values()) == {b"a line\n"}


def test_a_destination_gets_no_double_after_a_power_cut_and_a_rotation(fs):
    need_program("rclone")
    machine, target = Machine(fs, disks=2), fs.base / "target"
    fs.put("app.log.1", modified=MARCH_12)
    run("sync", "-f", fs.source)
    mount(fs, a={"consumer.destination": f"rclone::local:{target}"})
    wait_for(lambda: backlog(fs)["acknowledged"] == 1)
    machine.cut_power()
    machine.boot(lambda: run("gzip", fs.source / "app.log.1"))
    wait_for(lambda: is_empty(fs))
    assert tree(target) == {"app.log-20260312T000102Z": b"a line\n"}


def test_kills_under_way_lose_no_file_and_double_none_at_a_destination(fs):
    need_program("rclone")
    expected = {f"{number}.log": b"%d\n" % number for number in range(150)}
    for name, data in expected.items():
        put(fs, name, data)
    (fs.base / "loaded").mkdir()
    loader = {"consumer.command": ["cp", "-t", str(fs.base / "loaded")]}
    mount(fs, a={"consumer.destination": f"rclone::local:{fs.base}/target"}, b=loader)
    for count in (10, 50, 100):
        wait_for(lambda: backlog(fs)["acknowledged"] >= count)
        fs.kill_server(signal.SIGKILL)
    wait_for(lambda: is_empty(fs) and is_empty(fs, "b"))
    assert tree(fs.base / "target") == tree(fs.base / "loaded") == expected


class Shippers:
    """One consumer of each kind. The command's target is missing while it is down."""

    def __init__(self, fs, config={STRATEGY: "rotated"}):
        self.fs, self.targets = fs, [fs.base / name for name in ("sent", "loaded", "fetched")]
        self.targets[1].mkdir()
        sent = {"consumer.destination": f"rclone::local:{self.targets[0]}"}
        mount(fs, config, a={}, b=sent, c=copier(self.targets[1]))

    def ship(self, up="abc"):
        self.fs.flush()
        if "a" in up:
            run("rsync", "-r", "--remove-source-files", f"{outbox(self.fs)}/", self.targets[2])
        wait_for(lambda: all(is_empty(self.fs, name) for name in up))

    def check(self, days):
        for target in self.targets:
            found = tree(target)
            texts = [gzip.decompress(v) if k.endswith(".gz") else v for k, v in found.items()]
            assert sorted(texts) == days, (target, list(found))
        assert [backlog(self.fs, name)["missed"] for name in "abc"] == [0, 0, 0]


@pytest.mark.parametrize("naming", ["nodateext", "dateext"])
@pytest.mark.parametrize("method", ["create", "copytruncate"])
def test_ten_days_of_logrotate_reach_three_consumers_once(fs, method, naming):
    need_program("rclone")
    need_program("rsync")
    settings, log = fs.base / "logrotate.conf", fs.source / "access.log"
    days = [b"day %d\n" % day * 20000 for day in range(10)]
    shippers = Shippers(fs)
    for day, text in enumerate(days):
        away, moment = day in (7, 8), MARCH_12 + day * 86400
        if away and fs.daemon:
            fs.unmount()
        append(log, text)
        os.utime(log, (moment, moment))
        # logrotate's clock cannot be moved, so the day goes into its date format.
        date = time.strftime("-%Y%m%d", time.gmtime(moment))
        words = [method, naming, f"dateformat {date}", "rotate 14", "compress", "delaycompress"]
        settings.write_text(f"{log} {{\n" + "\n".join(words) + "\n}\n")
        if naming == "dateext":  # nor does it know the day before by that format
            for plain in fs.source.glob("access.log-*[0-9]"):
                run("gzip", plain)
        run(need_program("logrotate"), "-f", "-s", fs.base / "rotations", settings)
        rotated = fs.source / ("access.log" + (date if naming == "dateext" else ".1"))
        os.utime(rotated, (moment, moment))  # a copy's is today's
        if not away:
            fs.daemon or fs.remount()
            shippers.ship("bc" if 1 <= day <= 5 else "abc")
    shippers.check(days)


@pytest.mark.services
@pytest.mark.parametrize("pattern", ["app-%d{yyyy-MM-dd}-%i.log.gz", "app.log.%i.gz"])
def test_ten_rolls_of_log4j2_reach_three_consumers_once(fs, pattern):
    shippers = Shippers(fs)
    log4j2 = Log4j2(
        fs,
        f"""<RollingFile name="f" fileName="{fs.source}/app.log" filePattern="{fs.source}/{pattern}">
        <PatternLayout pattern="%m%n"/><SizeBasedTriggeringPolicy size="1000"/>
        <DefaultRolloverStrategy max="20" fileIndex="{"max" if "%d" in pattern else "min"}"/>
        </RollingFile>""",
    )
    days = [b"day %d " % day * 200 + b"\n" for day in range(11)]
    for day, text in enumerate(days):
        if day == 7:
            fs.unmount()
        if day > 0:  # no copy is older than its original
            os.utime(fs.source / "app.log", (MARCH_12 + day * 86400,) * 2)
        log4j2.log(text)
        wait_for(
            lambda: len(os.listdir(fs.source)) == len(list(fs.source.glob("*.gz"))) + 1 == day + 1
        )
        for rolled in fs.source.glob("*.gz"):  # instead of waiting for it to be left alone
            if rolled.stat().st_mtime > MARCH_12 + 20 * 86400:
                os.utime(rolled, (MARCH_12 + day * 86400,) * 2)
        if day not in (7, 8):
            fs.daemon or fs.remount()
            shippers.ship("bc" if 1 <= day <= 5 else "abc")
    log4j2.process.communicate()
    shippers.check(days[:10])


def test_a_file_that_new_settings_hold_back_is_not_sent_after_a_remount(fs):
    put(fs, "a.log")
    put(fs, "b.log")
    consumers = {"a": copier(fs.base / "target")}
    mount(fs, **consumers)
    wait_for(lambda: backlog(fs)["last_error"])
    fs.unmount()
    (fs.base / "target").mkdir()
    mount(fs, {**OLD, "rules": [{"match": "a.log", STRATEGY: "never"}]}, **consumers)
    wait_for(lambda: backlog(fs)["acknowledged"])
    assert list(tree(fs.base / "target")) == ["b.log"]


def test_a_used_up_reserve_holds_offers_back_and_loses_none(fs):
    fs.mount_tmpfs(fs.state_folder, "4m")
    put(fs, "before")
    assert list(owed(fs.mount({**OLD, "consumers": {"a": {}}}, "2026-03-13T00:00:00Z"))) == [
        "before"
    ]
    ballast = fill(fs.state_folder)
    many = [f"{number:0250}" for number in range(1000)]
    for name in [*many, "during"]:
        put(fs, name)
    assert "cannot be kept up to date" in wait_for(lambda: backlog(fs)["last_error"])
    assert "before" in owed(fs) and "during" not in owed(fs)
    with fails_with("EBUSY"):
        (fs.view / "during").unlink()
    ballast.unlink()
    fs.clock("2026-03-13T00:01:00Z")
    assert sorted(owed(fs)) == [*many, "before", "during"] and backlog(fs)["last_error"] is None


def test_commands_that_start_while_others_read_get_their_bytes(fs):
    for number in range(200):
        put(fs, str(number))
    reader = {"consumer.command": ["grep", "-q", "a line"]}
    fs.mount({**OLD, "consumers": {"a": reader}}, options=["nopassthrough"])
    wait_for(lambda: backlog(fs)["acknowledged"] == 200)
