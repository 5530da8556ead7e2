"""Measures settlefs beside the bare file system and its peers, and checks every output."""

import argparse
import os
import platform
import signal
import time
from pathlib import Path

import archive
import consumers
import delivery
import loggers
import mirror
import packing
import reading
import routing
import scale
import stalls
import takeover
import underneath
import writes
from rig import Rig, run, scratch

WORKLOADS = {
    "read": mirror.read,
    "list": mirror.listing,
    "find": mirror.finding,
    "lines": writes.lines,
    "eight": writes.eight_writers,
    "blocks": writes.blocks,
    "json": routing.routed_json,
    "follow": routing.followed_json,
    "echo": loggers.echo_loop,
    "nginx": loggers.nginx,
    "underneath": underneath.underneath,
    "latency": writes.latency,
    "stalls": stalls.stalls,
    "takeover": takeover.takeover,
    "idle": scale.idle,
    "million": mirror.million,
    "consumers": consumers.consumers,
    "digest": consumers.digest,
    "compression": packing.compression,
    "partitions": scale.partitions,
    "writers": scale.writers,
    "stream": scale.stream,
    "delivery": delivery.delivery,
    "verify": archive.verify,
    "cat": reading.ranges,
    "merge": reading.merging,
    "live": reading.live,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="with settlefs and bench/load")
    parser.add_argument("--log", type=Path, default=Path("/var/log/dpkg.log"), help="real lines")
    parser.add_argument("--remote", help="rclone's name of an empty place to deliver to")
    parser.add_argument("--s3-server", type=Path, help="an rclone that can serve S3")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("workloads", nargs="*", help=f"all, or some of: {' '.join(WORKLOADS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {' '.join(unknown)}")

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it unmounts and cleans up
    programs = dict.fromkeys(["settlefs", "nopassthrough"], arguments.build.resolve() / "settlefs")
    lines = b"".join(line + b"\n" for line in arguments.log.read_bytes().splitlines()[:2000])
    rig = Rig(
        programs,
        arguments.build.resolve() / "bench/load",
        lines,
        arguments.rounds,
        arguments.remote,
        arguments.s3_server,
    )
    print(f"Linux {platform.release()}, {os.cpu_count()} processors, lines of {arguments.log.name}")
    for name, program in programs.items():
        with scratch() as source, rig.settlefs(source, {}, name) as mount:
            state = "on" if mount.status()["passthrough"] else "off"
        print(f"{name}: {run(program, '--version').strip()}, passthrough {state}")
    print(f"Each figure is the median of {rig.rounds} rounds, with the lowest and the highest.")
    for name in arguments.workloads or WORKLOADS:
        started = time.monotonic()
        WORKLOADS[name](rig)
        print(f"  ({name} took {time.monotonic() - started:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
