"""settlefs cat against a full scan of seeded logs, which change while it reads them."""

import gzip
import json
import os
import random
import shutil
import subprocess
from datetime import datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from harness import BY_FIELD, FLAT, LONG, append
from test_cat_following import compress, copy_and_compress, copy_and_truncate, rename

ZONE = "Europe/Berlin"
SEEDS = range(120 if LONG else 12)
STARTS = [
    datetime(2025, 12, 31, 21, tzinfo=timezone.utc),  # a new year
    datetime(2026, 3, 28, 23, tzinfo=timezone.utc),  # an hour is left out
    datetime(2025, 10, 25, 22, tzinfo=timezone.utc),  # an hour comes twice
]
SPELLINGS = {
    "syslog": lambda time, text: f"{time:%b %e %H:%M:%S} host app: {text}",
    "nginx": lambda time, text: f'192.0.2.1 - - [{time:%d/%b/%Y:%H:%M:%S %z}] "GET /{text}" 200',
    "json": lambda time, text: json.dumps(
        {"was": "2001-01-01T00:00:00Z", "ts": time.isoformat(), "m": text}
    ),
    "java": lambda time, text: f"{time:%Y-%m-%d %H:%M:%S},000 ERROR {text}",
}


def make_records(rng, start, spelling, name, count):
    """(time, text) pairs over five hours, some out of order."""
    records = []
    for number in range(count):
        seconds = 18000 * number // count + (rng.randint(-4000, 4000) if rng.random() < 0.02 else 0)
        time = start + timedelta(seconds=seconds)
        local = time.astimezone(ZoneInfo(ZONE))
        is_ambiguous = local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
        if is_ambiguous and spelling in ("syslog", "java"):
            continue  # no scan could tell which hour is meant
        text = SPELLINGS[spelling](local, f"{name}-{number} " + "x" * rng.randint(0, 200)) + "\n"
        if spelling == "java" and rng.random() < 0.1:
            text += "\tat org.example.Main.run(Main.java:1)\n" * rng.randint(1, 20)
        records.append((time, text))
    return records


def write_files(rng, log, records):
    """A file may start in the middle of a record."""
    lines = [(time, line) for time, text in records for line in text.splitlines(True)]
    cuts = [0, *sorted(rng.sample(range(1, len(lines)), 4)), len(lines)]
    for index, (first, end) in enumerate(zip(cuts, cuts[1:])):
        data = "".join(line for _, line in lines[first:end]).encode()
        is_packed = index < 4 and rng.random() < 0.6
        path = log.with_name(log.name + f".{4 - index}" * (index < 4) + ".gz" * is_packed)
        path.write_bytes(gzip.compress(data, 1) if is_packed else data)
        modified = max(time for time, _ in lines[:end]).timestamp() + index
        os.utime(path, (modified, modified))


def choose_range(rng, start):
    since = start + timedelta(seconds=rng.randint(-1000, 12000))
    return since, since + timedelta(seconds=rng.choice([60, 900, 9000, 30000]))


def scan(records, since, until):
    return "".join(text for time, text in records if since <= time < until)


def read_while(fs, meanwhile, since, until, *paths):
    """Its pipe is small, so it is held up early on."""
    words = ["settlefs", "cat", "--since", since.isoformat(), "--until", until.isoformat(), *paths]
    child = fs.spawn(
        *words,
        env={"TZ": ZONE},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pipesize=4096,
        bufsize=0,
    )
    first = child.stdout.read(1)
    meanwhile()
    rest, errors = child.communicate()
    assert (child.returncode, errors) == (0, b"")
    return (first + rest).decode()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rotated_log_reads_as_a_full_scan(fs, seed):
    rng = random.Random(seed)
    start, log = STARTS[seed % 3], fs.source / "app.log"
    records = make_records(rng, start, list(SPELLINGS)[seed % 4], "a", 6000)
    for rotate in (rename, compress, copy_and_truncate, copy_and_compress):
        write_files(rng, log, records)
        modified = log.stat().st_mtime

        def meanwhile():
            rotate(log)
            for path in fs.source.glob("app.log.1*"):  # a syslog line's year goes by it
                os.utime(path, (modified, modified))
            for path in fs.source.glob("app.log.[45]*"):
                path.unlink()

        since, until = choose_range(rng, start)
        assert read_while(fs, meanwhile, since, until, log) == scan(records, since, until)
        shutil.rmtree(fs.source)
        fs.source.mkdir()


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_merged_logs_keep_their_own_order_and_go_by_time(fs, seed):
    rng = random.Random(seed)
    start = rng.choice(STARTS)
    since, until = choose_range(rng, start)
    logs = {name: make_records(rng, start, name, name, 1500) for name in SPELLINGS}
    for name, records in logs.items():
        write_files(rng, fs.source / f"{name}.log", records)
    left = [[r for r in logs[name] if since <= r[0] < until][::-1] for name in sorted(logs)]
    expected = []
    while any(left):
        expected.append(min(filter(None, left), key=lambda records: records[-1][0]).pop()[1])
    assert read_while(fs, lambda: None, since, until, fs.source) == "".join(expected)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_compressed_outputs_read_as_a_full_scan(fs, seed):
    rng = random.Random(seed)
    start, spelling = rng.choice(STARTS), ["csv", "java", "nginx"][seed // 2 % 3]
    records = make_records(rng, start, spelling.replace("csv", "nginx"), "a", 25000)
    settings = {
        **FLAT,
        "sink.max.file.size": "2MiB",
        "sink.compression": rng.choice(["gzip", "zstd"]),
    }
    header, name = ("text,t\n", "a.csv") if spelling == "csv" else ("", "a.log")
    if header:
        settings.update({**BY_FIELD, "sink.late.record.action": "accept"})
        records = [
            (t, f'"{len(text)}\n{text[:50].replace(chr(34), "")}{"y" * 99}",{t.isoformat()}\n')
            for t, text in records
        ]
    fs.mount(settings, env={"TZ": ZONE})
    append(fs.sink / name, (header + "".join(text for _, text in records)).encode())

    def prune():
        fs.flush()
        for path in (fs.source / "out").iterdir():
            path.unlink()

    for meanwhile in (fs.flush, fs.flush, fs.flush, prune):
        since, until = choose_range(rng, start)
        rows = scan(records, since, until)
        assert read_while(fs, meanwhile, since, until, fs.sink / name) == header * bool(rows) + rows
