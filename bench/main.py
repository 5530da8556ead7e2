"""Measures settlefs beside the bare file system and its peers, and checks every output."""

import argparse
import os
import platform
from pathlib import Path

import mirror
import scale
import stalls
import takeover
import writes
from rig import Rig, run

WORKLOADS = {
    "read": mirror.read,
    "list": mirror.listing,
    "lines": writes.lines,
    "blocks": writes.blocks,
    "json": writes.routed_json,
    "latency": writes.latency,
    "stalls": stalls.stalls,
    "takeover": takeover.takeover,
    "idle": scale.idle,
    "million": mirror.million,
    "partitions": scale.partitions,
    "writers": scale.writers,
    "stream": scale.stream,
    "delivery": scale.delivery,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="with settlefs and bench/load")
    parser.add_argument("--passthrough", type=Path, help="a build on libfuse 3.17 or later")
    parser.add_argument("--log", type=Path, default=Path("/var/log/dpkg.log"), help="real lines")
    parser.add_argument("--remote", help="rclone's name of an empty place to deliver to")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("workloads", nargs="*", help=f"all, or some of: {' '.join(WORKLOADS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"no such workload: {' '.join(unknown)}")

    builds = {"settlefs": arguments.build, "passthrough": arguments.passthrough}
    programs = {name: build.resolve() / "settlefs" for name, build in builds.items() if build}
    lines = b"".join(line + b"\n" for line in arguments.log.read_bytes().splitlines()[:2000])
    rig = Rig(
        programs,
        arguments.build.resolve() / "bench/load",
        lines,
        arguments.rounds,
        arguments.remote,
    )
    print(f"Linux {platform.release()}, {os.cpu_count()} processors, lines of {arguments.log.name}")
    for name, program in programs.items():
        print(f"{name}: {run(program, '--version').strip()}")
    print(f"Each figure is the median of {rig.rounds} rounds, with the lowest and the highest.")
    for name in arguments.workloads or WORKLOADS:
        WORKLOADS[name](rig)


if __name__ == "__main__":
    main()
