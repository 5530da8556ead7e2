"""Runs the recipes of examples/README.md, and the scripts that show settlefs at work."""

import gzip
import os
import re

from harness import EXAMPLES, NOON, PROJECT, anonymous, need_program, run, tree
from servers import Nginx


def block(recipe, language):
    section = (EXAMPLES / "README.md").read_text().split(f"## {recipe}\n")[1]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL).group(1)


def configuration(recipe):
    return EXAMPLES / f"recipes/{recipe}.json"


def test_ship_yesterday(fs):
    need_program("rclone")
    fs.put("app-2026-03-11.log")
    fs.put("app-2026-03-12.log")
    fs.open(fs.put("stuck-2026-03-11.log"))
    fs.mount(configuration("ship-yesterday"), NOON)
    fs.shell(block("ship-yesterday", "sh"), env={"REMOTE": fs.base / "remote"})
    assert list(tree(fs.base / "remote")) == ["app-2026-03-11.log"]
    assert list(fs.files()) == ["app-2026-03-12.log", "stuck-2026-03-11.log"]


def test_nginx(fs):
    fs.mount(configuration("nginx"), NOON)
    nginx = Nginx(fs, block("nginx", "nginx").replace("/var/log", str(fs.path)))
    for day in (12, 13):
        nginx.get(f"/day-{day}")
        fs.wait_for_records(day - 11)
        fs.clock(f"2026-03-{day + 1}T00:01:00Z")
    (old, old_data), (new, new_data) = fs.files().items()
    assert old.startswith("nginx/2026-03-12/access_") and b"/day-12" in gzip.decompress(old_data)
    assert new.startswith("nginx/2026-03-13/access_") and b"/day-13" in gzip.decompress(new_data)
    os.utime(fs.path / old, (0, 0))
    fs.shell(block("nginx", "sh"))
    assert list(fs.files()) == [new]


def test_drop_folder(fs):
    need_program("rsync")
    upload = fs.put("../report.csv", b"a,b\n")
    fs.mount(configuration("drop-folder"), NOON)
    fs.shell(block("drop-folder", "sh"), env={"UPLOADER": os.getuid(), "FILE": upload})
    assert tree(fs.view) == {"received/2026-03-12/partner/report.csv": b"a,b\n"}


def test_backfill(fs):
    first = b'192.0.2.1 - - [31/Dec/2019:23:30:00 -0100] "GET / HTTP/1.1" 200 1\n'
    second = b'192.0.2.1 - - [02/Jan/2020:10:00:00 +0000] "GET / HTTP/1.1" 200 1\n'
    fs.put("../old/access.log", second)
    fs.put("../old/access.log.2.gz", gzip.compress(first))
    env = {"OLD": fs.base / "old", "CONFIG": configuration("backfill")}
    result = fs.mount(configuration("backfill"), NOON).shell(block("backfill", "sh"), env=env)
    assert "by-day/2020/01/01" in result.stdout
    found = {name: run(need_program("zstd"), "-dc", fs.view / name).stdout for name in fs.files()}
    assert anonymous(found) == [
        ("by-day/2020/01/01/access_*.log.zst", first.decode()),
        ("by-day/2020/01/02/access_*.log.zst", second.decode()),
    ]


def test_the_replay_of_the_worked_examples(fs):
    fs.mount().unmount()
    shown = run(EXAMPLES / "streamsets/replay").stdout
    assert re.search(r"12:59:59.999\n +out/2022-03-12-11/sdc-\S+ +2 records\n", shown)
    assert re.search(
        r"04:26:00\n +out/single_output_file +3 records\n +out/single_output_file_", shown
    )


def test_the_readme_shows_what_the_tour_prints(fs):
    fs.mount().unmount()
    transcript = re.search("```console\n(.*?)```", (PROJECT / "README.md").read_text(), re.DOTALL)
    printed = run(EXAMPLES / "tour").stdout
    shown, printed = (re.sub(r"\d{8}T\d{6}Z", "TIME", text) for text in (transcript[1], printed))
    assert shown in printed
