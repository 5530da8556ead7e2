"""What settlefs takes to consumers itself: when it has arrived, where, and in which order."""

import gzip
import json
import os
import socket
import sqlite3

import pytest
from harness import FLAT, TEMPLATE, append, need_program, need_root, run, tree, wait_for
from test_consumers import MARCH_12, OLD, backlog, copier, mount, put
from test_disk_trouble import fill


def destination(fs, **more):
    need_program("rclone")
    return {"consumer.destination": f"rclone::local:{fs.base}/far", **more}


def far(fs):
    return tree(fs.base / "far")


def deliver(fs, status=0, timeout="60s"):
    return run("settlefs", "flush", "--timeout", timeout, fs.path, status=status).stderr


def of_kind(fs, kind):
    return destination(fs) if kind == "destination" else copier(fs.base / "far")


@pytest.mark.parametrize("kind", ["destination", "command"])
def test_flush_with_a_timeout_waits_for_consumers_but_not_for_outboxes(fs, kind):
    (fs.base / "far").touch()
    mount(fs, FLAT, a=of_kind(fs, kind), idle={})
    append(fs.sink / "app.log", b"last words\n")
    fs.flush()
    assert "1 to a (11 B)" in deliver(fs, 1, "0.3s")
    (fs.base / "far").unlink()
    (fs.base / "far").mkdir()
    deliver(fs)
    assert list(far(fs).values()) == [b"last words\n"]


@pytest.mark.parametrize(
    "kind, ending", [("destination", "umount"), ("destination", ""), ("command", "")]
)
def test_an_unmount_delivers_the_last_file_of_the_sink(fs, kind, ending):
    (fs.base / "far").mkdir()
    mount(fs, FLAT, a=of_kind(fs, kind))
    for _ in range(5):  # a busy machine may need more than the few seconds
        append(fs.sink / "app.log", b"last words\n")
        if ending:
            fs.unmount_by("fusermount3", "-u")
            assert fs.reap() == 0
        else:
            fs.unmount()
        if list(far(fs).values()) == list(tree(fs.source / "out").values()) != []:
            return
        fs.remount()
    pytest.fail("the last file was left behind each time")


def test_a_marker_keeps_its_name_after_a_backfill(fs):
    config = {
        TEMPLATE: "dt=${YYYY()}-${MM()}-${DD()}",
        "sink.time.basis": "${record:value('/t')}",
        "sink.late.record.action": "accept",
        "sink.success.marker": "_SUCCESS",
    }
    (fs.base / "far").touch()
    mount(fs, config, a=destination(fs))
    for number in range(3):
        (fs.sink / "app.json").write_text(
            json.dumps({"t": "2020-01-01T10:00:00Z", "n": number}) + "\n"
        )
        fs.flush()
        wait_for((fs.source / "dt=2020-01-01/_SUCCESS").exists)
    (fs.base / "far").unlink()
    deliver(fs)
    assert sorted(far(fs)) == sorted(tree(fs.source)) and len(far(fs)) == 4
    born = {path.name: path.stat().st_ctime_ns for path in (fs.base / "far").glob("*/*")}
    assert born["_SUCCESS"] == max(born.values())


DIRECTORY = "consumer.directory.template"
STAMP = "20260312T000102Z"


def converter(fs, script, **more):
    words = ["sh", "-c", script, str(fs.base)]
    return destination(fs, **{"consumer.convert": words, "consumer.convert.suffix": "out"}, **more)


def leftovers(fs):
    return list((fs.state_folder / "converting").glob("*"))


@pytest.mark.parametrize(
    "settings, words",
    [
        ({"consumer.destination": "s3://b/${sdc:hostname()}"}, f"put that part in {DIRECTORY}"),
        ({DIRECTORY: "/x"}, "below the destination"),
        ({DIRECTORY: "${YYYY()}/../.."}, "below the destination"),
        ({DIRECTORY: "${record:value('/a')}"}, "only time variables"),
        ({"consumer.convert": []}, "it is empty"),
        ({"consumer.convert.suffix": "x"}, "it needs consumer.convert"),
        ({"consumer.convert": "cp", "consumer.convert.suffix": "a/b"}, "plain extension"),
        ({"consumer.parallel": 0}, "consumer.parallel"),
    ],
)
def test_mistakes_are_named(fs, settings, words):
    config = {"consumers": {"a": {"consumer.destination": "s3://b", **settings}}}
    result = run("settlefs", "check", fs.configure(config), status=None)
    assert result.returncode and words in result.stderr


def test_a_key_that_could_have_no_effect_is_refused(fs):
    outbox = {"consumer.compression": "gzip", "consumer.attempts": 1}
    config = {"sink.destination": "s3://b/${YYYY()}", "consumers": {"a": outbox}}
    said = run("settlefs", "check", fs.configure(config), status=None).stderr
    assert f"put that part in {TEMPLATE}" in said and said.count("it needs consumer.") == 2


def test_a_template_places_files_and_their_marker_follows_them(fs):
    put(fs, "top.log")
    put(fs, "web/a.log")
    put(fs, "web/b.log", modified=MARCH_12 - 86400)
    put(fs, "web/_SUCCESS", b"", modified=MARCH_12 + 86400)
    mount(
        fs,
        a=destination(
            fs, **{DIRECTORY: "${sdc:hostname()}/${YYYY()}-${MM()}/${DD()}/${file:dir()}"}
        ),
    )
    deliver(fs)
    names = ["11/web/_SUCCESS", "11/web/b.log", "12/top.log", "12/web/_SUCCESS", "12/web/a.log"]
    assert list(far(fs)) == [f"{socket.gethostname()}/2026-03/{name}" for name in names]
    fs.reload({**OLD, "consumers": {"a": destination(fs, **{DIRECTORY: "flat"})}})
    put(fs, "web/c.log")
    deliver(fs)
    assert "flat/c.log" in far(fs)


@pytest.mark.parametrize("template, path", [("x/${file:dir()}", "x/secret/a.gz"), ("x", "x/a.gz")])
def test_what_is_private_stays_so(fs, template, path):
    put(fs, "secret/a")
    (fs.source / "secret").chmod(0o700)
    mount(fs, a=destination(fs, **{DIRECTORY: template, "consumer.compression": "gzip"}))
    deliver(fs)
    copy = fs.base / "far" / path
    assert (copy.stat().st_mode & 0o777, copy.stat().st_mtime) == (0o600, MARCH_12)
    assert copy.parent.stat().st_mode & 0o777 == (0o700 if "secret" in path else 0o755)


@pytest.mark.parametrize("program, ending", [("gzip", ".gz"), ("zstd", ".zst")])
def test_only_what_is_plain_is_compressed(fs, program, ending):
    packed = gzip.compress(b"older\n")
    for name, data in {
        "a.log.1": b"x\n" * 999,
        "b.gz": packed,
        "empty": b"",
        "_SUCCESS": b"",
    }.items():
        put(fs, name, data)
    mount(fs, a=destination(fs, **{"consumer.compression": program}))
    deliver(fs)
    assert list(far(fs)) == ["_SUCCESS", f"a.log-{STAMP}{ending}", "b.gz", f"empty{ending}"]
    assert far(fs)["b.gz"] == packed and far(fs)["_SUCCESS"] == b"" and not leftovers(fs)
    for name, text in {f"a.log-{STAMP}": "x\n" * 999, "empty": ""}.items():
        assert run(need_program(program), "-dc", f"{fs.base}/far/{name}{ending}").stdout == text


@pytest.mark.slow
def test_a_full_state_disk_does_not_stop_compression(fs):
    fs.mount_tmpfs(fs.state_folder, "32m")
    mount(fs, a=destination(fs, **{"consumer.compression": "gzip"}))
    deliver(fs)
    fill(fs.state_folder)
    noise = os.urandom(33 << 20)
    put(fs, "small", b"x\n" * 999)
    put(fs, "large", noise)
    deliver(fs)
    assert list(far(fs)) == ["large", "small.gz"] and far(fs)["large"] == noise
    assert gzip.decompress(far(fs)["small.gz"]) == b"x\n" * 999


def test_a_converter_gets_a_private_copy_with_a_plain_name_and_the_extension(fs):
    put(fs, "it's *.json", b"1\n")
    put(fs, "a.log.2.gz", gzip.compress(b"2\n"))
    put(fs, "_SUCCESS", b"")
    before = tree(fs.source)
    mount(fs, a=converter(fs, '{ basename "$1"; zcat -f "$1"; } > "$2"; echo spoilt > "$1"'))
    deliver(fs)
    assert far(fs) == {
        "_SUCCESS": b"",
        f"a.log-{STAMP}.out": f"a.log-{STAMP}.log.gz\n2\n".encode(),
        "it's *.out": b"it_s__.json\n1\n",
    }
    assert tree(fs.source) == before and not leftovers(fs)


@pytest.mark.parametrize(
    "trouble, words",
    [
        ("exit 3", "status 3"),
        ("kill -9 $$", "signal 9"),
        ("sleep 60", "on.completed.timeout"),
        ('rm "$2"', "no regular file"),
        ('ln -sf "$1" "$2"', "no regular file"),
        ('rm "$2"; mkfifo "$2"', "no regular file"),
    ],
)
def test_a_conversion_that_goes_wrong_delivers_and_loses_nothing(fs, trouble, words):
    put(fs, "a.json")
    script = f'if [ -e "$0/mended" ]; then cp "$1" "$2"; else echo half > "$2"; {trouble}; fi'
    limits = {"consumer.attempts": 1, "on.completed.timeout": "1s" if "sleep" in trouble else "1h"}
    mount(fs, a=converter(fs, script, **limits))
    wait_for(lambda: backlog(fs)["failed_files"] == 1 and backlog(fs)["last_error"])
    assert words in backlog(fs)["last_error"] and not far(fs) and not leftovers(fs)
    (fs.base / "mended").touch()
    fs.reload({**OLD, "consumers": {"a": converter(fs, script)}})
    deliver(fs)
    assert far(fs) == {"a.out": b"a line\n"}


def test_a_server_that_is_killed_during_a_conversion_leaves_nothing(fs):
    put(fs, "a.json")
    mount(fs, a=converter(fs, 'cp "$1" "$2"; if mkdir "$0/once"; then exec sleep 60; fi'))
    wait_for((fs.base / "once").exists)
    fs.kill_server()
    deliver(fs)
    assert far(fs) == {"a.out": b"a line\n"} and not leftovers(fs)


@pytest.mark.parametrize("rotates", [False, True])
@pytest.mark.parametrize("converts", [False, True])
def test_an_upload_that_was_not_acknowledged_is_not_doubled(fs, converts, rotates):
    varying = converter(fs, '{ zcat -f "$1"; date +%N; } > "$2"')
    mount(fs, a=varying if converts else destination(fs, **{"consumer.compression": "zstd"}))

    def alter(statement):
        fs.unmount()
        database = sqlite3.connect(fs.state_folder / "consumers.db", isolation_level=None)
        database.execute(statement)
        database.close()

    deliver(fs)
    alter("CREATE TRIGGER refuse BEFORE INSERT ON receipts BEGIN SELECT RAISE(ABORT, 'no'); END")
    put(fs, "a.log.1")
    fs.remount()
    wait_for(lambda: "cannot write the state" in fs.log)
    first = far(fs)
    alter("DROP TRIGGER refuse")
    if rotates:
        run("gzip", fs.source / "a.log.1")
    deliver(fs.remount())
    assert len(first) == 1 and far(fs) == first and backlog(fs)["acknowledged"] == 1


def loader(fs, **settings):
    """Notes each try, and fails for a file that is named in `refuse`."""
    (fs.base / "refuse").mkdir()
    script = 'echo "${1##*/}" >> "$0/tries"; [ ! -e "$0/refuse/${1##*/}" ]'
    return {"consumer.command": ["sh", "-c", script, str(fs.base)], **settings}


def tries(fs):
    return (fs.base / "tries").read_text().split() if (fs.base / "tries").exists() else []


def test_one_at_a_time_goes_by_age_and_a_failing_file_holds_the_rest(fs):
    need_root()
    ages = [number * 7 % 300 for number in range(300)]
    for age in ages:
        put(
            fs,
            f"d{age % 3}/f{age}",
            f"{age}\n".encode() * (1 if age != 5 else 6 << 20),
            MARCH_12 + age,
        )
        os.chown(fs.source / f"d{age % 3}/f{age}", 1000 + age // 100, -1)
    settings = loader(fs, **{"consumer.parallel": 1})
    (fs.base / "refuse/f10").touch()
    mount(fs, a=settings)
    wait_for(lambda: "f10" in tries(fs))
    put(fs, "news", modified=MARCH_12 + 1000)
    put(fs, "older", modified=MARCH_12 - 1000)
    fs.flush()
    wait_for(lambda: tries(fs)[-2:] == ["older", "f10"] or tries(fs)[-3:-1] == ["older", "f10"])
    assert "f11" not in tries(fs)
    (fs.base / "refuse/f10").unlink()
    deliver(fs)
    names = [f"f{age}" for age in range(300)]
    assert list(dict.fromkeys(tries(fs))) == [*names[:11], "older", *names[11:], "news"]


def test_no_more_run_at_once_than_is_set_whoever_owns_the_files(fs):
    need_root()
    for number in range(6):
        put(fs, f"f{number}")
        os.chown(fs.source / f"f{number}", 1000 + number, -1)
    script = 'echo + >> "$0/tries"; until [ -e "$0/go" ]; do sleep .02; done; echo - >> "$0/tries"'
    mount(fs, a={"consumer.command": ["sh", "-c", script, str(fs.base)], "consumer.parallel": 2})
    wait_for(lambda: len(tries(fs)) >= 2)
    assert backlog(fs)["running"] == 2
    (fs.base / "go").touch()
    deliver(fs)
    assert max(2 * tries(fs)[:end].count("+") - end for end in range(13)) == 2


@pytest.mark.parametrize("parallel", [1, 4])
def test_a_failed_file_is_kept_counted_and_tried_once_at_each_flush(fs, parallel):
    put(fs, "bad", modified=MARCH_12 - 1)
    put(fs, "good")
    put(fs, "_SUCCESS", b"")
    settings = loader(fs, **{"consumer.parallel": parallel, "consumer.attempts": 2})
    (fs.base / "refuse/bad").touch()
    mount(fs, a=settings)
    wait_for(lambda: [backlog(fs)[key] for key in ("failed_files", "owed_files")] == [1, 1])
    assert (tries(fs) if parallel == 1 else sorted(tries(fs))) == ["bad", "bad", "good"]
    assert "1 files for a" in run("settlefs", "status", fs.remount().path).stdout
    metrics = run("settlefs", "status", "--prometheus", fs.path).stdout
    assert f'consumer_failed_files{{mount="{fs.path}",consumer="a"}} 1' in metrics
    assert "failed for the consumer a: 1" in deliver(fs, 1)
    assert tries(fs)[3:] == ["bad"]
    (fs.base / "refuse/bad").unlink()
    deliver(fs)
    assert tries(fs)[4:] == ["bad", "_SUCCESS"] and backlog(fs)["failed_files"] == 0
