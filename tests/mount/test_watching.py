"""The link to the open output file, the metrics, and what status says of failures."""

import contextlib
import http.client
import json
import os
import re
import signal
import subprocess
import time

import pytest
from harness import (
    BY_FIELD,
    EXAMPLES,
    FLAT,
    NOON,
    STRATEGY,
    append,
    need_root,
    run,
    thread_statuses,
    wait_for,
)
from servers import await_port, free_ports, services

LINK = {"sink.current.link": "now/${file:name()}"}


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_tail_follows_the_link_across_files_and_a_crash(fs, compression):
    fs.mount({**LINK, "sink.compression": compression}, NOON)
    logger, seen = fs.open(fs.sink / "a.log"), fs.put("../seen", b"")
    words = ["-F", "-n+1", "-s0.02", "--max-unchanged-stats=1", fs.path / "now/a.log"]
    tail = fs.spawn("tail", *words, stdout=fs.open(seen), stderr=subprocess.DEVNULL)
    steps = [fs.kill_server, lambda: fs.clock("2026-03-12T13:00:00Z"), fs.flush, fs.flush]
    for count, step in enumerate(steps, 1):
        logger.write(b"%d\n" % count)
        wait_for(lambda: seen.read_bytes().split() == [b"%d" % (n + 1) for n in range(count)])
        # A look between a file's rename and its link's would have tail start that file over.
        tail.send_signal(signal.SIGSTOP)
        wait_for(lambda: all("\nState:\tT" in text for text in thread_statuses(tail.pid)))
        step()
        fs.files()
        tail.send_signal(signal.SIGCONT)
    link = fs.source / "now/a.log"
    assert link.read_bytes() == b"4\n" if compression == "none" else not link.is_symlink()


def test_records_of_an_earlier_hour_do_not_take_the_link(fs):
    fs.mount({**LINK, **BY_FIELD}, NOON)
    for hour in (12, 11, 9):
        append(fs.sink / "f", b'{"t":"2026-03-12T%02d:00:00Z"}\n' % hour)
    append(fs.sink / "f", b"junk\n")
    fs.wait_for_records(4)
    assert os.readlink(fs.source / "now/f") == "../out/2026-03-12-12/_tmp_f_0"


def test_the_link_replaces_no_file_and_may_be_outside_the_source(fs):
    fs.put("../links/taken", b"precious")
    fs.mount({**FLAT, "sink.current.link": f"{fs.base}/links/${{file:name()}}"})
    fs.shell("echo a > sink/taken; echo b > sink/free")
    assert list(fs.files().values()) == [b"b\n", b"a\n"]
    assert (fs.base / "links/taken").read_bytes() == b"precious"
    assert (fs.base / "links/free").read_bytes() == b"b\n"
    assert "something else has that name" in fs.log
    fs.reload({**FLAT, "sink.current.link": f"{fs.base}/links/free"})
    fs.shell("echo c > sink/other")
    fs.flush()
    assert (fs.base / "links/free").read_bytes() == b"c\n"


def samples(text):
    """By name and labels, less the prefix and the mount."""
    found = re.findall(r"(?m)^settlefs_(\w+)\{(.*)\} (\S+)$", text)
    labels = lambda text: re.sub(r',?mount="[^"]*"', "", text).lstrip(",")
    return {f"{name} {labels(rest)}".strip(): float(value) for name, rest, value in found}


def await_samples(read, wanted):
    with contextlib.suppress(AssertionError):
        wait_for(lambda: wanted.items() <= samples(read()).items(), 20)
    assert {name: samples(read()).get(name) for name in wanted} == wanted


TROUBLE = {
    'sink_records_total sink="w\\"b"': 3,
    'sink_late_records_total sink="w\\"b"': 1,
    'sink_records_total sink=""': 1,
    'files state="INVALID"': 1,
    "overdue_files": 1,
    'consumer_owed_files consumer="siem"': 1,
}


def mount_in_trouble(fs):
    """Returns what reads its file of metrics."""
    file = fs.put("../textfiles/settlefs.prom", b"")
    config = {
        STRATEGY: "all",
        "completion.strategies": "scheduled,closed",
        "metrics.file": str(file),
        "consumers": {"siem": {"match": "*.log"}},
        "sinks": {'w"b': BY_FIELD},
    }
    fs.put("undated")
    fs.put("a-2026-03-11.log")
    fs.open(fs.put("stuck-2026-03-11.log"))
    fs.mount(config, NOON)
    append(fs.sink / 'w"b/f', b'{"t":"2020-01-01"}\n{}\n{}\n')
    append(fs.sink / "f", b"a\n")
    return file.read_text


def test_the_file_of_metrics_follows_the_mount(fs):
    read = mount_in_trouble(fs)
    cause = 'sink_error_records_total sink="w\\"b",cause="it has no value for the field /t"'
    await_samples(read, {**TROUBLE, cause: 2})
    fs.kill_server()
    (fs.source / "undated").unlink()
    (fs.path / ".outbox/siem/a-2026-03-11.log").unlink()
    fs.open(fs.put("stuck-2026-03-12.log"))
    wanted = {cause: 2, 'files state="INVALID"': 0, 'consumer_owed_files consumer="siem"': 0}
    await_samples(read, {**wanted, "overdue_files": 1})
    fs.clock("2026-03-13T00:01:00Z")
    await_samples(read, {"overdue_files": 2})
    await_samples(lambda: run("settlefs", "status", "--prometheus", fs.path).stdout, wanted)
    fs.unmount()
    assert os.listdir(fs.base / "textfiles") == []


def test_an_idle_mount_with_metrics_does_not_wake(fs):
    def switches():
        texts = [t for t in thread_statuses(fs.server_pid) if re.search("\t(metrics|watcher)\n", t)]
        assert len(texts) == 2
        return re.findall(r"ctxt_switches:\s*(\d+)", "".join(texts))

    def stays_asleep():
        before = switches()
        time.sleep(5.5)  # longer than any of its pauses
        return switches() == before

    await_samples(mount_in_trouble(fs), TROUBLE)
    wait_for(stays_asleep)


def test_a_reload_moves_the_file_of_metrics_and_refuses_a_bad_place(fs):
    first, second = fs.base / "a.prom", fs.base / "b.prom"
    fs.mount().reload({"metrics.file": "a.prom"})
    wait_for(first.exists)
    fs.reload({"metrics.file": str(second)})
    wait_for(lambda: second.exists() and not first.exists())
    for place, cause in [("source/m.prom", "outside the source"), ("no/m.prom", "No such file")]:
        fs.configure({"metrics.file": place})
        assert cause in run("settlefs", "reload", fs.path, status=2).stderr
        assert re.search(f"reload +failed.*{cause}", run("settlefs", "status", fs.path).stdout)
    await_samples(second.read_text, {"reload_failing": 1})
    fs.reload({})
    wait_for(lambda: not second.exists())
    assert "reload" not in run("settlefs", "status", fs.path).stdout


def test_status_names_the_file_and_the_error_of_a_failing_command(fs):
    fs.put("a-2020-01-01.log")
    fs.mount({STRATEGY: "scheduled", "on.completed": ["sh", "-c", "exit 3"]})
    wait_for(lambda: fs.status()["commands"]["failures"])
    shown = run("settlefs", "status", fs.path).stdout
    assert re.search("failing +on.completed for a-2020-01-01.log.*exited with status 3", shown)


@pytest.mark.services
def test_an_unprivileged_node_exporter_serves_the_metrics(fs):
    need_root()
    programs, (port,) = services() / "prometheus/usr/bin", free_ports(1)
    read = mount_in_trouble(fs)
    exporter = fs.put("../exporter", (programs / "prometheus-node-exporter").read_bytes())
    exporter.chmod(0o755)
    flags = ["--collector.disable-defaults", "--collector.textfile"]
    flags += [f"--collector.textfile.directory={fs.base}/textfiles"]
    await_port(
        port, fs.spawn(exporter, *flags, f"--web.listen-address=127.0.0.1:{port}", user="nobody")
    )

    def scrape():
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    await_samples(scrape, TROUBLE)
    assert "node_textfile_scrape_error 0" in scrape()
    run(programs / "promtool", "check", "metrics", input=read())

    rules = (EXAMPLES / "alerts.yml").read_text()
    assert set(re.findall(r"settlefs_\w+", rules)) <= set(re.findall(r"(?m)^\w+", read()))
    lines = [line.rsplit(" ", 1) for line in read().splitlines() if line[0] != "#"]
    firing = lambda name: {"labels": f'{{alertname="Settlefs{name}"}}', "value": 1}
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": f"{value}+0x70"} for name, value in lines],
        "promql_expr_test": [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": at,
                "exp_samples": [firing(name) for name in names],
            }
            for at, names in [("65m", ["OverdueFiles", "InvalidFiles"]), ("90m", ["Gone"])]
        ],
    }
    suite = json.dumps({"rule_files": [str(EXAMPLES / "alerts.yml")], "tests": [test]})
    run(programs / "promtool", "test", "rules", fs.put("../suite.yml", suite.encode()))
