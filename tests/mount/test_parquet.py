"""The Parquet recipe of examples/README.md, with the real DuckDB and nginx."""

import json
import os
import shutil

import pytest
from harness import EXAMPLES, append, need_program, run, tree
from servers import Nginx, services
from test_recipes import block, configuration

pytestmark = pytest.mark.services

EVENTS = [
    {"time": "2020-01-01T23:30:00-01:00", "n": 2**63 - 1, "text": 'a "b"\né', "deep": {"x": [1]}},
    {"time": "2020-01-02T10:00:00.123456Z", "n": -1, "text": "2020-01-01"},
    {"time": "2020-01-03T00:00:00Z", "n": 3, "text": "007", "more": 0.5},
]
OLD = '192.0.2.1 - a b [31/Dec/2019:23:30:00 -0100] "GET /a,b;c HTTP/1.1" 418 12 "-" "it\'s \\x22"'


def test_duckdb_reads_json_and_nginx_back_exactly(fs):
    need_program("rclone")
    lake = fs.base / "lake"
    env = {"PATH": f"{services()}/duckdb/bin:{os.environ['PATH']}", "LAKE": lake}
    shutil.copy(EXAMPLES / "recipes/to-parquet", fs.base)
    text = configuration("parquet").read_text().replace("s3://lake", f"rclone::local:{lake}")
    fs.mount(json.loads(text), env=env)

    def select(columns, table):
        files = f"'{lake}/{table}/*/*.parquet', hive_partitioning = true, union_by_name = true"
        query = (
            f"SELECT json_object({columns}) AS row FROM read_parquet({files}) ORDER BY dt, _line"
        )
        found = run("duckdb", "-list", "-noheader", "-c", query, env=env).stdout
        return [json.loads(line) for line in found.splitlines()]

    lines = [json.dumps(event) for event in EVENTS]
    append(fs.sink / "events/it's [a]*.json", "".join(f"{line}\n" for line in lines).encode())
    append(fs.sink / "nginx/old.log", f"{OLD}\n".encode())
    nginx = Nginx(fs, f"access_log {fs.sink}/nginx/access.log;")
    nginx.get("/today")
    fs.wait_for_records(5)
    counts = fs.shell(block("parquet", "sh"), env=env).stdout.splitlines()
    assert counts[:2] == ["dt,status,requests", "2020-01-01,418,1"] and len(counts) == 3
    assert all(name.endswith(".parquet") for name in tree(lake))

    names = ["time", "n", "text", "deep", "more", "dt", "_line"]
    assert select(", ".join(f"'{name}', {name}" for name in names), "events") == [
        {"deep": None, "more": None, **event, "dt": f"2020-01-0{day}", "_line": line}
        for event, line, day in zip(EVENTS, lines, (2, 2, 3))
    ]
    columns = (
        "'user', \"user\", 'at', epoch(time), 'request', request, 'bytes', bytes, 'line', _line"
    )
    old, new = select(columns, "nginx")
    request = "GET /a,b;c HTTP/1.1"
    assert old == {"user": "a b", "at": 1577838600, "request": request, "bytes": 12, "line": OLD}
    assert new["request"].startswith("GET /today ")
    assert f"{new['line']}\n".encode() in tree(fs.source / "nginx").values()
