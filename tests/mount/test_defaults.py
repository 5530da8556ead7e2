"""What a mount does when nothing is said: no default may cost the only copy of a file."""

import json
import os
import time

import pytest
from harness import STRATEGY, append, run, tree, wait_for

CONSUMER = {"consumers": {"a": {}}}
DAY_AGO = time.time() - 86400


@pytest.mark.parametrize(
    "options, listed",
    [
        ([], []),
        (["hide_views"], []),
        (["show_views"], [".completed", "sink"]),
        (["show_views", "hide_views"], []),
        (["hide_views", "sink.files.prefix=a", "show_views"], [".completed", "sink"]),
    ],
)
def test_the_views_open_by_name_and_are_listed_only_on_request(fs, options, listed):
    fs.put("a.log.1", modified=DAY_AGO)
    fs.mount(CONSUMER, options=options)
    assert sorted(os.listdir(fs.path)) == sorted(["a.log.1", *listed])
    assert (os.listdir(fs.view), os.listdir(fs.sink)) == (["a.log.1"], [])
    fs.kill_server()
    assert sorted(os.listdir(fs.path)) == sorted(["a.log.1", *listed])


@pytest.mark.parametrize(
    "config, strategy",
    [
        ({}, "eof"),
        ({"consumers": {}, "retention.keep": 0, "retention.max.size": 0}, "eof"),
        (CONSUMER, "rotated"),
        ({"retention.keep": "7d"}, "rotated"),
        ({"retention.max.size": "1GiB"}, "rotated"),
        ({"rules": [{"match": "*.log", "retention.keep": "7d"}]}, "rotated"),
        ({**CONSUMER, STRATEGY: "eof"}, "eof"),
        ({"name": "logs", "config": CONSUMER}, "eof"),
        ({**CONSUMER, "connector.class": "FilePulseSourceConnector"}, "eof"),
    ],
)
def test_check_explain_and_every_server_agree_on_the_default_strategy(fs, config, strategy):
    file = fs.configure(config)
    assert json.loads(run("settlefs", "check", "--json", file).stdout)[STRATEGY] == strategy
    explained = run("settlefs", "explain", "--json", "-c", file, "a.log", cwd=fs.source)
    assert json.loads(explained.stdout)["strategy"] == strategy
    fs.put("a.log")
    assert fs.mount(config).attribute("a.log", "strategy") == strategy
    fs.kill_server()
    assert fs.attribute("a.log", "strategy") == strategy


def test_retention_given_as_an_option_counts_too():
    result = run("settlefs", "check", "-o", "retention.keep=7d,completion.idle.timeout=5")
    assert "once completed by rotated" in result.stdout
    assert "is not set and so is rotated" in result.stderr


def test_an_empty_strategy_is_a_mistake(fs):
    result = run("settlefs", "check", fs.configure({**CONSUMER, STRATEGY: ""}), status=2)
    assert STRATEGY in result.stderr


def test_the_schema_names_no_default_that_an_editor_would_fill_in():
    keys = json.loads(run("settlefs", "schema").stdout)["definitions"]["keys"]["properties"]
    assert "default" not in keys[STRATEGY] and "Unless set" in keys[STRATEGY]["description"]


def test_a_live_log_that_was_read_is_neither_offered_nor_taken_across_reloads(fs):
    fs.put("app.log.1", b"old\n", DAY_AGO)
    fs.put("app.log", b"live\n", DAY_AGO)
    fs.mount().read("app.log")
    assert fs.state("app.log") == "COMPLETED"
    outbox = fs.path / ".outbox/a"
    for _ in range(3):
        fs.reload({**CONSUMER, "retention.keep": "1s"})
        assert (fs.state("app.log"), fs.state("app.log.1")) == ("PENDING", "COMPLETED")
        assert list(wait_for(lambda: tree(outbox)).values()) == [b"old\n"]
        fs.reload({})
        assert fs.attribute("app.log", "strategy") == "eof"
    fs.reload({**CONSUMER, "retention.keep": "1s"})
    append(fs.path / "app.log", b"more\n")
    fs.read("app.log")
    (name,) = wait_for(lambda: os.listdir(outbox))
    (outbox / name).unlink()
    wait_for(lambda: fs.files() == {"app.log": b"live\nmore\n"})
    assert fs.status()["consumers"]["a"]["missed"] == 0


@pytest.mark.parametrize("named", [{}, {STRATEGY: "eof"}])
def test_a_connector_file_that_deletes_under_its_default_gets_a_warning(fs, named):
    file = fs.configure({"config": {"retention.keep": "1d", **named}})
    assert ("a live log is shipped" in run("settlefs", "check", file).stderr) == (not named)


@pytest.mark.parametrize("acting", [CONSUMER, {"retention.keep": "1d"}])
def test_a_filter_that_cannot_be_applied_is_refused_where_files_would_go(fs, acting):
    file = fs.configure({"fs.listing.filters": "com.example.Mine", **acting})
    assert "com.example.Mine is unknown" in run("settlefs", "check", file, status=2).stderr


def test_a_source_that_the_default_strategy_cannot_judge_gets_a_warning(new_fs):
    below, above = new_fs().mount(CONSUMER), new_fs()
    above.source = below.path / "logs"
    above.source.mkdir()
    above.mount({**CONSUMER, STRATEGY: "idle"})
    assert "completes no file" not in below.log + above.log
    above.reload(CONSUMER)
    assert above.log.count("completes no file") == 1
    above.unmount()
    assert above.mount(CONSUMER).log.count("completes no file") == 2


def test_the_only_consumer_keeps_its_files_while_it_is_commented_out(fs):
    """Without it, nothing else would make the strategy rotated."""
    fs.put("app.log.1", b"old\n", DAY_AGO)
    fs.put("app.log", b"live\n", DAY_AGO)
    outbox = fs.mount(CONSUMER).path / ".outbox/a"
    wait_for(lambda: tree(outbox))
    fs.reload({})
    fs.read("app.log")
    assert (fs.state("app.log"), fs.state("app.log.1")) == ("COMPLETED", "PENDING")
    (fs.path / "app.log.1").unlink()
    fs.reload(CONSUMER)
    assert list(wait_for(lambda: tree(outbox), 5).values()) == [b"old\n"]
