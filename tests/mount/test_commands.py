"""The commands that need no mount, output for people, and the references."""

import filecmp
import json
import os
import pty
import re
import shutil
import subprocess

import jsonschema
import pytest
from harness import EXAMPLES, NOON, PROJECT, STRATEGY, json_lines, need_program, run

CONFIGURATIONS = sorted(EXAMPLES.glob("*/*.json"))


def on_a_terminal(*words, **env):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal:
        environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **env}
        subprocess.run(words, stdout=theirs, stderr=theirs, env=environment, timeout=60)
        os.write(theirs, b"END")
        text = b""
        while not text.endswith(b"END"):
            text += terminal.read(4096)
        os.close(theirs)
        return text.decode()


def test_help_and_version():
    assert re.match(r"settlefs \d+\.\d+\.\d+ ", run("settlefs", "--version").stdout)
    assert "sink.max.records = 0" in run("settlefs", "--help").stdout
    assert "--timeout" in run("settlefs", "flush", "--help").stdout


@pytest.mark.parametrize(
    "words, hint",
    [
        ([], "too few"),
        (["stats", "x"], "did you mean status"),
        (["flush", "--at", "1", "x"], "--at is not an option"),
        (["explain", "--at", "noon", "x"], "noon"),
        (["ls", "--state", "done"], "PENDING"),
        (["check", "/nonexistent.json"], "No such file"),
        (["check", "/dev/zero"], "1 MiB at most"),
    ],
)
def test_wrong_usage_exits_2(words, hint):
    assert hint in run("settlefs", *words, status=2).stderr


def test_the_clock_of_a_real_mount_cannot_be_moved(fs):
    assert "-o clock=" in run("settlefs", "clock", fs.mount().path, NOON, status=1).stderr
    assert "not a settlefs mount" in run("settlefs", "flush", fs.base, status=1).stderr


def test_check_prints_the_settings_and_one_notice_of_foreign_keys(fs):
    file = fs.configure(
        {"name": "x", "config": {"topic": "t", "tasks.max": 1, "sink.compression": "GZIP"}}
    )
    result = run("settlefs", "check", "--json", file)
    (settings,) = json_lines(result.stdout)
    assert (settings["sink.compression"], settings[STRATEGY]) == ("gzip", "eof")
    (notice,) = result.stderr.splitlines()
    assert notice.endswith("topic, tasks.max")


def test_explain_keeps_the_order_given():
    names = ["z-2026-03-11.log", "undated", "a-2026-03-12.log"]
    result = run(
        "settlefs",
        "explain",
        "-c",
        EXAMPLES / "file-pulse/daily.json",
        "--at",
        NOON,
        "--json",
        *names,
    )
    assert [(row["path"], row["state"], row["due"]) for row in json_lines(result.stdout)] == [
        (names[0], "COMPLETED", "2026-03-12T01:00:00+00:00"),
        (names[1], "INVALID", None),
        (names[2], "PENDING", "2026-03-13T01:00:00+00:00"),
    ]


def test_colour_only_on_a_terminal_and_never_with_no_color():
    words = ["settlefs", "explain", "absent"]
    assert "\x1b[33mPENDING" in on_a_terminal(*words)
    assert "\x1b" not in on_a_terminal(*words, NO_COLOR="1") + run(*words).stdout


def test_a_long_flush_shows_progress(fs):
    need_program("rclone")
    fs.mount({"sink.destination": "rclone:unknown:"}).shell("echo x > sink/f")
    assert "\r" + " " * 79 in on_a_terminal("settlefs", "flush", "--timeout", "1s", fs.path)


@pytest.mark.parametrize("path", CONFIGURATIONS, ids=lambda path: path.name)
def test_each_example_is_valid_to_the_program_and_to_the_schema(path):
    run("settlefs", "check", path)
    jsonschema.validate(json.loads(path.read_text()), json.loads(run("settlefs", "schema").stdout))


@pytest.mark.parametrize(
    "config",
    [
        {"sink.compression": "lz4"},
        {"sink.max.record": 1},
        {"rules": [{}]},
        {"config": {"sink.x": 1}},
    ],
)
def test_the_schema_refuses_what_the_program_refuses(fs, config):
    run("settlefs", "check", fs.configure(config), status=2)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(config, json.loads(run("settlefs", "schema").stdout))


@pytest.mark.parametrize("value", [False, "FALSE"])
def test_the_schema_takes_a_switch_as_the_program_does(fs, value):
    config = {"fs.listing.recursive.enabled": value}
    run("settlefs", "check", fs.configure(config))
    jsonschema.validate(config, json.loads(run("settlefs", "schema").stdout))


def test_the_tests_and_pages_that_the_manual_names_exist():
    tests = "".join(path.read_text() for path in (PROJECT / "tests/mount").glob("test_*.py"))
    named = re.findall(r"`(test_\w+)`", (PROJECT / "docs/promises.md").read_text())
    assert len(named) > 20 and [name for name in named if f"def {name}(" not in tests] == []
    for page in [*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md"), *PROJECT.glob("examples/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall("(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs, (page, path, anchor)


def test_the_key_references_are_those_of_the_table(fs):
    names = ["docs/configuration.md", "man/settlefs.json.5", "system/settlefs.schema.json"]
    for name in names:
        fs.put(name, (PROJECT / name).read_bytes())
    run(PROJECT / "scripts/update-references", shutil.which("settlefs"), fs.source)
    assert filecmp.cmpfiles(PROJECT, fs.source, names, shallow=False)[0] == names


def test_the_manual_page_has_every_command_flag_and_option():
    usage = run("settlefs", "--help").stdout.split("Configuration keys")[0]
    page = (PROJECT / "man/settlefs.1").read_text()
    words = re.findall(r"^  (?:settlefs )?([a-z_]+)\b", usage, re.MULTILINE)
    flags = set(re.findall(r" \[?-(-[a-z]+)", usage)) - {"-help", "-version"}
    assert len(words) > 15 and len(flags) > 5
    assert [word for word in words if word != "settlefs" and f"Cm {word}" not in page] == []
    assert [flag for flag in flags if f"Fl {flag}" not in page] == []


@pytest.mark.parametrize(
    "line, expected",
    [
        ("settlefs fl", ["flush"]),
        ("settlefs cat --sin", ["--since"]),
        ("settlefs status --p", ["--prometheus"]),
        ("settlefs ls --state c", ["COMPLETED"]),
        ("settlefs a b -o hide_views,sink.comp", ["hide_views,sink.compression="]),
        ("settlefs a b -o hide", ["hide_views"]),
    ],
)
def test_bash_completion(fs, line, expected):
    script = f""". /usr/share/bash-completion/bash_completion; . {PROJECT}/system/completions/settlefs
        COMP_LINE=$0 COMP_POINT=${{#0}} COMP_WORDS=($0); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _settlefs settlefs; echo "${{COMPREPLY[@]}}" """
    assert run("bash", "-c", script, line, cwd=fs.source).stdout.split() == expected


@pytest.mark.parametrize(
    "kind, text",
    [("delimited", "t,a\r1,b\r"), ("delimited", 't,"a"\r1,"b"\r'), ("json", '{"t":1}\r{"t":2}\r')],
)
def test_lines_that_end_in_cr_alone_are_named_as_the_cause(kind, text):
    options = f"sink.data.format={kind},sink.time.basis=${{record:value('/t')}}"
    (row,) = json_lines(run("settlefs", "route", "--json", "-o", options, input=text).stdout)
    assert row["outcome"] == "error" and "CR alone" in row["reason"]


@pytest.mark.parametrize(
    "period, date_format, advice",
    [
        ("HOURLY", "yyyy-MM-dd-HH", []),
        ("DAILY", "yyyy-MM-dd-HH", []),
        ("WEEKLY", "yyyy-MM-dd", []),
        ("WEEKLY", "YYYY-ww", []),
        ("MONTHLY", "yyyy-MM", []),
        ("DAILY", "YYYY-ww", ["WEEKLY"]),
        ("WEEKLY", "yyyy-MM", ["MONTHLY"]),
    ],
)
def test_a_warning_only_for_a_period_shorter_than_the_date_names(fs, period, date_format, advice):
    schedule = {
        "completion.schedule.period": period,
        "completion.schedule.date.format": date_format,
    }
    warnings = run("settlefs", "check", fs.configure({STRATEGY: "scheduled", **schedule})).stderr
    assert [line.split()[-1] for line in warnings.splitlines()] == advice
