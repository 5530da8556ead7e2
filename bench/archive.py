"""`settlefs verify` on an archive of many files, beside `rclone lsf -R`."""

import os
import subprocess
import time
from pathlib import Path

from report import compare, limit, measure
from rig import Rig, require, run, scratch

FILES = 100_000


def verify(rig: Rig) -> None:
    with scratch() as source, scratch() as archive:
        for number in range(FILES):
            path = source / f"d{number // 1000}/log{number}.log.1"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(b"%d\n" % number)
            os.utime(path, (1e9, 1e9))
        destination = f"rclone::local:{archive}"
        consumer = {"consumer.destination": destination, "consumer.archive": True}
        with rig.settlefs(source, {"consumers": {"a": consumer}}) as mount:
            run(mount.program, "flush", "--timeout", "1h", mount.path)
        commands: dict[str, list[str | Path]] = {
            "rclone lsf -R": ["rclone", "lsf", "-R", archive],
            "settlefs": [mount.program, "verify", destination],
        }
        peaks = []

        def work(subject: str) -> float:
            # A child of this program would count the pages that it had from Python.
            command = ["time", "-f", "%M", *commands[subject]]
            started = time.perf_counter()
            child = subprocess.run(command, capture_output=True, check=False)
            seconds = time.perf_counter() - started
            require(child.returncode == 0, f"the status of {subject}")
            if subject == "settlefs":
                require(b"%d of %d files" % (FILES, FILES) in child.stdout, "the files verified")
                peaks.append(int(child.stderr.split()[-1]) / 1024)
            return seconds

        times = measure(f"checking {FILES:,} files, files/s", FILES, commands, rig.rounds, work)
        compare(times, "settlefs", "rclone lsf -R", 0.5)
        limit("MB of the largest of its processes", max(peaks), 100)
