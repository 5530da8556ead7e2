"""The strategies rotated and never, on the names that real programs give their logs."""

import gzip
import os
import signal
import time

import pytest
from harness import STRATEGY, append, need_program, run, tree, wait_for

DAY = 86400
ROTATED = {STRATEGY: "rotated"}
JOURNAL = "journal/3d1219c7c4c5404aaa1f6d2a48adfda4"

# Each name with its age in days. No live log is open, so the names alone must protect them.
LIVE = {
    **dict.fromkeys(
        f"""syslog auth.log dmesg wtmp btmp lastlog faillog dpkg.log README nginx/access.log
        apt/eipp.log.xz apt/history.log php8.2-fpm.log Xorg.0.log Xorg.1.log Xorg.0.log.old
        {JOURNAL}/system.journal {JOURNAL}/user-1000.journal
        {JOURNAL}/system@8f2b1c0e9d5a4b7c-0000000000012345-0006123456789012.journal
        {JOURNAL}/system@00061234567890ab-20260312aabbccdd.journal~
        mysql/mysql-bin.000123 mysql/mysql-bin.000124 mysql/mysql-bin.index mysql/ib_logfile0
        mysql/ib_logfile1 mysql/aria_log.00000001 mysql/ibdata1 sysstat/sa12
        postgresql/postgresql-15-main.log samba/log.192.168.1.5 samba/log.192.168.1.6
        ceph/ceph-osd.1.log ceph/ceph.log app/web.log app/web-1.log app/web-2.log app/web_3.log
        app/python3.11 app/strace.4711 app/jul.log.0 app/gc.log.1.current app/log4j.log
        app/python.log app/logback.log app/worker.1.log pods/web/0.log pods/web/1.log
        pg/postgresql-2026-03-12_101500.log tomcat/catalina.out tomcat/catalina.2026-03-12.log
        tomcat/localhost_access_log.2026-03-12.txt laravel/laravel-2026-03-12.log
        apache2/access_log.1773273600 jobs/job-2026-03-12-1.log jobs/job-2026-03-12-2.log
        cloud/2026-03-12.log""".split(),
        0.01,
    ),
    "app/worker.log": 3,
    "laravel/laravel.log": 90,
    "tomcat/catalina.2099-01-01.log": 90,
    "app/killed.log.1.gz": 1,
}
FINISHED = dict.fromkeys(
    """syslog.1 syslog.2.gz auth.log-20260311 auth.log-20260310.gz dmesg.0 dmesg.1.gz dpkg.log.12.xz
    nginx/access.log.1 nginx/access.log.2.zst apt/history.log.1.gz php8.2-fpm.log.1 mail.log.1
    postgresql/postgresql-15-main.log.1 samba/log.192.168.1.5.1 app/web-1.log.1 app/killed.log.1
    app/log4j-2026-03-11-1.log.gz app/log4j-1.log.gz app/log4j.log.2026-03-11 app/logback.1.log
    app/logback.2026-03-11.0.log.zip app/python.log.2026-03-11_23 app/python.log.3
    pg/postgresql-2026-03-11_000000.log pg/postgresql-2026-03-12_000000.log
    tomcat/localhost_access_log.2026-03-11.txt laravel/laravel-2026-03-11.log
    apache2/access_log.1773187200 jobs/job-2026-03-11-1.log cloud/2026-03-11.log""".split(),
    2,
)


def test_no_live_log_of_a_var_log_is_offered_or_deleted(fs):
    now = time.time()
    for name, days in {**LIVE, **FINISHED}.items():
        fs.put(name, name.encode(), now - days * DAY)
    os.link(fs.source / "apache2/access_log.1773273600", fs.source / "apache2/access_log")
    (fs.source / "pg/postgresql.log").symlink_to("postgresql-2026-03-12_101500.log")
    before = tree(fs.source)
    fs.mount({**ROTATED, "consumers": {"siem": {}}, "retention.keep": "1s"})
    outbox = fs.path / ".outbox/siem"
    assert sorted(tree(fs.view)) == sorted(FINISHED)
    assert sorted(data.decode() for data in tree(outbox).values()) == sorted(FINISHED)
    (fs.source / "app/killed.log.1.gz").unlink()  # as the next gzip -f would
    run("find", outbox, "-type", "f", "-delete")
    wait_for(lambda: fs.status()["retention"]["files"] == len(FINISHED))
    fs.kill_server()
    assert fs.status()["retention"]["files"] == len(FINISHED)
    assert set(before) - set(tree(fs.source)) == {*FINISHED, "app/killed.log.1.gz"}
    assert tree(fs.view) == tree(outbox) == {}


def test_a_rotated_file_waits_for_its_writer_and_five_seconds_but_not_for_a_rename(fs):
    log = fs.put("app.log.1", modified=1_000_000_000)
    fs.mount(ROTATED, "2001-09-09T01:46:44.999Z")
    assert fs.state(log.name) == "PENDING"
    assert fs.attribute(log.name, "due") == "2001-09-09T01:46:45+00:00"
    fs.clock("2001-09-09T01:46:45Z")
    with open(log, "ab"):
        assert fs.state(log.name) == "PENDING"
    fs.put("app.log.2", modified=1)
    for number in range(1, 20):
        os.rename(fs.source / f"app.log.{number + 1}", fs.source / f"app.log.{number + 2}")
        os.rename(fs.source / f"app.log.{number}", fs.source / f"app.log.{number + 1}")
        assert len(os.listdir(fs.view)) == 2


def test_a_compressed_copy_is_pending_until_it_is_whole(fs):
    plain = fs.put("app.log.1", modified=1000)
    fs.mount(ROTATED)
    with gzip.open(fs.source / "app.log.1.gz", "wb") as copy:
        copy.write(b"a li")
        copy.flush()
        os.utime(copy.name, (1000, 1000))
        assert fs.state("app.log.1.gz") == "PENDING"
    os.utime(copy.name, (2000, 2000))
    assert fs.state("app.log.1.gz") == "PENDING"
    run(need_program("gzip"), "-kf", plain)
    assert fs.state("app.log.1.gz") == "COMPLETED"


def test_a_dated_log_is_offered_when_the_next_one_appears(fs):
    fs.put("pg-2026-03-11.log", modified=1000)
    outbox = fs.mount({**ROTATED, "consumers": {"c": {}}}).path / ".outbox/c"
    assert os.listdir(outbox) == []
    fs.put("pg-2026-03-12.log")
    wait_for(lambda: os.listdir(outbox) == ["pg-2026-03-11.log"])


def test_never_under_a_list_of_globs(fs):
    for name in ["audit/a.1", "audit/old/a.1", "wtmp.1", "a.1"]:
        fs.put(name, modified=1000)
    rule = {"match": ["{audit/,?tmp*}", "!old/"], STRATEGY: "never"}
    fs.mount({**ROTATED, "rules": [rule]})
    assert list(tree(fs.view)) == ["a.1", "audit/old/a.1"]
    assert (fs.state("wtmp.1"), fs.attribute("wtmp.1", "strategy")) == ("PENDING", "never")


# From the oldest to the newest. A plus marks those that are finished.
SERIES = """
    +log20260310.txt +log20260311.txt +log20260311_001.txt +log20260312.txt log20260312_001.txt
    +agent-20260311.ndjson agent-20260312.ndjson
    +2026-03-11.access.log 2026-03-12.access.log
    +2026-01/app-01-31-2026-1.log.gz +2026-02/app-02-01-2026-1.log.gz app.log
    +2026-01/app-2026-01-31.log +2026-02/app-2026-02-01.log app.log
    +2025/12/31/app.log +2026/01/01/app.log 2026/01/02/app.log
    +2026-03-11/dns.23:00:00-00:00:00.log.gz current/dns.log
    +trace.2.txt +trace.1.txt trace.txt
    +api.1.log +api.2.log api.3.log
    +api.log.1 +api.log.2 api.log.3
    +s-2026-03-11.log +s-2026-03-11.log.1 +s-2026-03-12.log +s-2026-03-12.log.1 s-2026-03-12.log.2
    +@4000000069b2a1c00a1b2c3c.s current
    +old/a.2.log +old/a.1.log a.log
    +gc.log.00 +gc.log.09 +gc.log.10 gc.log
    web-1.log web-2.log log.192.0.2.7 log.192.0.2.8 mysql-bin.000123 mysql-bin.000124
    16384 16384.1 16384.2 16384.3
    +a-12-11-2026.log +a-30-11-2026.log +a-01-12-2026.log a-02-12-2026.log
    2026-03-11/backup.tar.gz 2026-03-12/backup.tar.gz 2026-03-11/wtmp 2026-03-12/wtmp
""".strip().splitlines()


def test_series_that_were_there_before_the_mount(fs):
    finished = []
    for number, series in enumerate(SERIES):
        for age, name in enumerate(reversed(series.split())):
            path = f"n{chr(97 + number)}/{name.lstrip('+')}"
            data = bytes(384) if "wtmp" in name else b"a line\n"
            data = gzip.compress(data) if name.endswith(".gz") else data
            fs.put(path, data, time.time() - (age + 1) * DAY)
            finished += [path] if name.startswith("+") else []
    assert sorted(tree(fs.mount(ROTATED).view)) == sorted(finished)
    assert fs.attribute("nh/trace.2.txt", "log") == "nh/trace.txt"
    assert fs.attribute("nf/2025/12/31/app.log", "log") == "nf/app.log"
    assert fs.attribute("no/web-1.log", "log") == "no/web-1.log"


@pytest.mark.parametrize("way", ["path", "source"])
@pytest.mark.parametrize(
    "rotation, name",
    [
        ("mv app.log yesterday; : > app.log", "yesterday"),
        ("mv app.log app.log.old", "app.log.old"),
        ("mv app.log old/app.log; sleep .2; : > app.log", "old/app.log"),
        ("mv app.log x; : > app.log; sleep .2; gzip x", "x.gz"),
        ("cp -p app.log old/saved; : > app.log", "old/saved"),
        ("mkdir new; cp -p app.log new/saved; : > app.log", "new/saved"),
        ("cp -p app.log app.1.log; : > app.log", "app.1.log"),
    ],
)
def test_what_is_seen_to_be_rotated_is_so_under_any_name(fs, way, rotation, name):
    fs.put("app.log", modified=1000)
    fs.put("old/other", modified=1000)
    assert not tree(fs.mount({"consumers": {"c": {}}}).path / ".outbox/c")
    run("sh", "-ec", rotation, cwd=getattr(fs, way))
    wait_for(lambda: list(tree(fs.view)) == [name])
    assert len(tree(fs.path / ".outbox/c")) == 1
    assert list(tree(fs.remount().view)) == [name]
    assert fs.attribute(name, "log") == "app.log"
    assert "app.log" in run("settlefs", "ls", fs.path / name).stdout.replace(name, "")


@pytest.mark.parametrize(
    "change",
    [
        "mv state.tmp state; echo next > state.tmp",
        "mv app.log other.log",
        "mv data old; : > data",
        "cp -p app.log backup",
        "mv app.log app.log.old; sleep .2; mv app.log.old app.log",
    ],
)
def test_other_renames_and_copies_finish_nothing(fs, change):
    for name, data in {"state.tmp": b"x\n", "app.log": b"a line\n", "data": bytes(99)}.items():
        fs.put(name, data, 1000)
    outbox = fs.mount({"consumers": {"c": {}}}).path / ".outbox/c"
    assert not tree(outbox)
    run("sh", "-ec", change, cwd=fs.source)
    assert not tree(outbox) and not tree(fs.view)


def test_the_newest_of_a_series_stays_live_when_the_others_have_been_taken(fs):
    for number in (1, 2, 3):
        fs.put(f"api.log.{number}", modified=1000 * number)
    fs.mount({"retention.keep": "1h"})
    wait_for(lambda: os.listdir(fs.source) == ["api.log.3"])
    assert fs.remount().state("api.log.3") == "PENDING"
    fs.put("api.log.4")
    wait_for(lambda: os.listdir(fs.source) == ["api.log.4"])


def test_the_first_file_of_a_new_day_finishes_that_in_the_directory_before(fs):
    archive = fs.base / "archive"
    fs.put("2026/03/31/app.log", modified=1000)
    fs.mount({"consumers": {"c": {"consumer.destination": f"rclone::local:{archive}"}}}).flush()
    fs.put("2026/04/01/app.log")
    wait_for((archive / "2026/03/31/app.log").exists)


def test_copies_that_were_there_before_are_of_their_log_and_so_are_the_next(fs):
    fs.put("a.log")
    time.sleep(2.2)  # a birth cannot be set
    fs.put("a.2.log", b"two\n", 1000)
    fs.put("a.1.log", b"one\n")
    append(fs.source / "a.log", b"more\n")
    fs.mount({"consumers": {"c": {}}}, "2099-01-01T00:00:00Z")
    assert list(tree(fs.view)) == ["a.1.log", "a.2.log"]
    fs.flush()
    rotation = "mv a.2.log a.3.log; mv a.1.log a.2.log; cp a.log a.1.log; : > a.log"
    run("sh", "-ec", rotation, cwd=fs.source)
    wait_for(lambda: len(tree(fs.path / ".outbox/c")) == 3)
    assert {fs.attribute(f"a.{number}.log", "log") for number in (1, 2, 3)} == {"a.log"}


def test_a_file_that_is_rotated_and_compressed_before_it_is_looked_at(fs):
    fs.put("app.log", modified=1000)
    fs.mount({"consumers": {"c": {}}}).flush()
    server = fs.freeze_server()
    run("sh", "-c", "mv app.log x; : > app.log; gzip x", cwd=fs.source, status=None)
    os.kill(server, signal.SIGCONT)
    wait_for(lambda: list(tree(fs.path / ".outbox/c")) == ["x.gz"])


@pytest.mark.parametrize("is_seen", [False, True])
def test_a_log_that_is_compressed_to_another_name_is_offered_once(fs, is_seen):
    fs.put("app.log", modified=1000 if is_seen else None)
    outbox = fs.mount({"consumers": {"c": {}}}).path / ".outbox/c"
    fs.flush()
    fs.shell("mv app.log app.2026-03-11.log169382.tmp; : > app.log")
    fs.flush()
    fs.shell("gzip < app.*.tmp > app.2026-03-11.log.gz; rm app.*.tmp")
    wait_for(lambda: fs.attribute("app.2026-03-11.log.gz", "state") == "COMPLETED")
    assert len(tree(outbox)) == 1


def test_a_log_that_is_rotated_into_a_new_directory(fs):
    fs.put("app.log", modified=1000)
    fs.mount({"consumers": {"c": {}}}).flush()
    server = fs.freeze_server()
    run("sh", "-c", "mkdir old; mv app.log old/x; : > app.log", cwd=fs.source, status=None)
    os.kill(server, signal.SIGCONT)
    wait_for(lambda: list(tree(fs.path / ".outbox/c")) == ["old/x"])


def test_another_log_is_no_copy_of_one_that_is_truncated(fs):
    fs.put("a/app.log", b"")
    fs.put("a/rows.csv", b"time,text\n")
    fs.mount({"consumers": {"c": {}}}, "2099-01-01T00:00:00Z").flush()
    fs.put("b/app.log.2026-03-12")
    fs.put("b/other.csv", b"time,text\n1,one\n")
    fs.shell(": > a/app.log; : > a/rows.csv")
    fs.flush()
    assert not tree(fs.path / ".outbox/c") and not tree(fs.view)


def test_two_copies_between_two_looks_are_both_rotated(fs):
    log = fs.put("app.log", b"first\n" * 100)
    fs.mount({"consumers": {"c": {}}}, "2099-01-01T00:00:00Z").flush()
    pid = fs.freeze_server()
    for text in (b"second\n", b"third\n"):
        wait_for(lambda: fs.put("tick").stat().st_mtime_ns > log.stat().st_mtime_ns)
        if text == b"third\n":
            (fs.source / "app.1.log").rename(fs.source / "app.2.log")
        fs.put("app.1.log", log.read_bytes())
        log.write_bytes(text * 100)
    run("kill", "-CONT", pid)
    fs.flush()
    assert list(tree(fs.view)) == ["app.1.log", "app.2.log"]


def mount_with_an_older_log(fs):
    """Within a second of its birth, names alone would tell that app.1.log is rotated."""
    log = fs.put("app.log", b"first\n" * 100)
    fs.mount({"consumers": {"c": {}}}, "2099-01-01T00:00:00Z").flush()
    wait_for(lambda: fs.put("tick").stat().st_mtime > log.stat().st_mtime + 1.1)
    return log


def test_a_copy_that_is_closed_well_after_the_truncation_is_rotated(fs):
    log = mount_with_an_older_log(fs)
    with open(fs.source / "app.1.log", "wb", buffering=0) as copy:
        copy.write(log.read_bytes())
        log.write_bytes(b"")
        for _ in range(4):
            fs.put("tick")
            fs.flush()
        assert not tree(fs.view)
    wait_for(lambda: list(tree(fs.view)) == ["app.1.log"], 10)


def test_a_copy_of_a_log_that_was_empty_at_the_last_look_is_rotated(fs):
    log = mount_with_an_older_log(fs)
    copy = fs.put("app.1.log", log.read_bytes())
    log.write_bytes(b"")
    wait_for(lambda: list(tree(fs.view)) == ["app.1.log"])
    for _ in range(3):
        fs.put("tick")
        fs.flush()
    pid = fs.freeze_server()
    log.write_bytes(b"second\n" * 100)
    copy.rename(fs.source / "app.2.log")
    fs.put("app.1.log", log.read_bytes())
    log.write_bytes(b"third\n" * 200)
    run("kill", "-CONT", pid)
    wait_for(lambda: list(tree(fs.view)) == ["app.1.log", "app.2.log"], 10)


def test_workers_that_start_together_are_no_series(fs):
    for number in (1, 2, 3):
        fs.put(f"worker.{number}.log", b"started\n", 1000 + number / 10)
    assert not tree(fs.mount(ROTATED).view)


def test_a_numbered_name_that_files_are_rotated_from_is_live(fs):
    fs.put("worker.1", modified=1000)
    fs.mount(ROTATED).shell("mv worker.1 worker.1.1; echo x > worker.1; touch -d @2000 worker.1")
    wait_for(lambda: list(tree(fs.view)) == ["worker.1.1"])
