"""Delivery to a local directory and to S3 on loopback, beside `rclone copy`."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from report import compare, measure
from rig import Rig, find, require, run, scratch, server, timed, wait_for


def deliver(rig: Rig, subject: str, files: Path, store: str) -> float:
    """For settlefs, the time includes syncing and closing the files."""
    with scratch() as source:
        target = f"{store}/{source.name}"
        if subject == "rclone copy":
            seconds = timed(f'{find("rclone")} copy . "{target}"', files)[0]
        else:
            with rig.settlefs(source, {"sink.destination": f"rclone:{target}"}) as mount:
                timed(f"for f in *; do cat $f >> {mount.path}/sink/$f; done; sync", files)
                seconds = timed(f"{mount.program} flush {mount.path}", files)[0]
        sizes = run("rclone", "lsf", "-R", "--files-only", "--format=s", target).split()
        expected = [str(path.stat().st_size) for path in files.iterdir()]
        require(sorted(sizes) == sorted(expected), "the files delivered")
        run("rclone", "purge", target)
        return seconds


@contextmanager
def s3(program: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    settings = {"TYPE": "s3", "PROVIDER": "Other", "ENDPOINT": f"http://127.0.0.1:{port}"}
    settings |= {"ACCESS_KEY_ID": "bench", "SECRET_ACCESS_KEY": "bench"}
    os.environ.update({f"RCLONE_CONFIG_BENCH_{key}": value for key, value in settings.items()})
    os.environ.pop("AWS_CA_BUNDLE", None)  # which rclone 1.60 cannot use
    with scratch() as root:
        (root / "logs").mkdir()
        options = [f"--addr=127.0.0.1:{port}", "--auth-key=bench,bench", "--log-file=/dev/null"]
        with server(program, "serve", "s3", root, *options):
            wait_for(listens)
            yield "bench:logs"


def compare_on(rig: Rig, home: Path, name: str, store: str) -> None:
    cases = [("small", "1,000 small files", 0.5), ("large", "one of 1 GB", 1 / 1.5)]
    for files, what, target in cases:
        times = measure(
            f"delivery of {what} to {name}, runs/minute",
            60,
            ["rclone copy", "settlefs"],
            rig.rounds,
            lambda subject: deliver(rig, subject, home / files, store),
        )
        compare(times, "settlefs", "rclone copy", target)


def delivery(rig: Rig) -> None:
    with scratch() as home:
        (home / "small").mkdir()
        for number in range(1000):
            (home / f"small/{number}.log").write_bytes(b"".join(rig.lines.splitlines(True)[:30]))
        (home / "large").mkdir()
        rig.sample(home / "large/a.log", 10**9)
        if rig.remote:
            compare_on(rig, home, rig.remote, rig.remote)
            return
        os.environ["RCLONE_CONFIG"] = "/dev/null"
        with scratch() as disk:
            compare_on(rig, home, "a directory on the spool's disk", f":local:{disk}")
            run("setfacl", "-dm", "u:0:r", disk)  # so that files are copied, and not linked
            compare_on(rig, home, "a directory that needs copies", f":local:{disk}")
        if not rig.s3_server:
            print("\nS3 is left out: its server, a newer rclone, is installed with micromamba")
            return
        with s3(rig.s3_server) as store:
            compare_on(rig, home, "S3 on loopback", store)
