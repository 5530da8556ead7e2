"""Scratch space, inputs, and the file systems under test."""

import json
import mmap
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TIMEOUT = 900
BLOCK = 65536
PEERS = {
    "bindfs": ["bindfs", "-f", "--no-allow-other"],
    "bindfs --multithreaded": ["bindfs", "-f", "--no-allow-other", "--multithreaded"],
    "mergerfs": ["mergerfs", "-f", "-o", "minfreespace=0"],
}

Word = str | int | Path


def run(*words: Word, cwd: Path | None = None) -> str:
    command = [str(word) for word in words]
    return subprocess.run(
        command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT
    ).stdout


def timed(script: str, cwd: Path) -> tuple[float, str]:
    started = time.perf_counter()
    output = run("bash", "-euo", "pipefail", "-c", script, cwd=cwd)
    return time.perf_counter() - started, output


def require(holds: bool, what: str) -> None:
    if not holds:
        raise SystemExit(f"wrong result: {what}")


def wait_for(condition: Callable[[], object], pause: float = 0.005) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        require(time.monotonic() < deadline, "timed out")
        time.sleep(pause)


def warm_memory() -> None:
    """A virtual machine may hand free pages back to its host, and whoever is first to need them
    again runs at half the speed."""
    mmap.mmap(-1, 2 * 10**9, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE).close()


def files_in(root: Path) -> list[Path]:
    return sorted(path for path in root.rglob("*") if path.is_file())


def size_of(root: Path) -> int:
    return sum(path.stat().st_size for path in files_in(root))


@contextmanager
def scratch() -> Iterator[Path]:
    path = Path(
        tempfile.mkdtemp(prefix="settlefs-bench-", dir=os.environ.get("TMPDIR", "/var/tmp"))
    )
    try:
        yield path
    finally:
        run("rm", "-rf", "--one-file-system", path)


@contextmanager
def server(*words: Word) -> Iterator["subprocess.Popen[bytes]"]:
    # --foreground leaves it to the program to stop its own children.
    command = ("timeout", "--foreground", "-k10", TIMEOUT, *words)
    process = subprocess.Popen([str(word) for word in command])
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextmanager
def mounted(command: Sequence[Word], source: Path, parent: Path) -> Iterator[Path]:
    point = parent / "mount"
    point.mkdir()
    try:
        with server(*command, source, point):
            wait_for(point.is_mount)
            yield point
    finally:
        subprocess.run(["fusermount3", "-quz", point], check=False)


@dataclass
class Mount:
    program: Path
    path: Path

    def status(self) -> Any:
        return json.loads(run(self.program, "status", "--json", self.path))

    def flush(self) -> None:
        run(self.program, "flush", self.path)

    def megabytes(self, field: str = "VmHWM", process: str = "server_pid") -> float:
        lines = Path(f"/proc/{self.status()[process]}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def wake_ups(status: Any) -> int:
    """Of the keeper, the server and the server's children. Starts no child, whose closing of open
    files would be a request."""
    tasks = Path(f"/proc/{status['server_pid']}/task")
    children = [pid for path in tasks.glob("*/children") for pid in path.read_text().split()]
    homes = [Path(f"/proc/{pid}") for pid in (status["pid"], status["server_pid"], *children)]
    texts = [path.read_text() for home in homes for path in home.glob("task/*/status")]
    return sum(map(int, re.findall(r"ctxt_switches:\s*(\d+)", "".join(texts))))


@dataclass
class LogDirectory:
    path: Path
    output: Path  # where what is written there ends up, on the bare disk
    settle: Callable[[], object]  # returns once all that was written is there

    def read(self) -> bytes:
        return b"".join(path.read_bytes() for path in files_in(self.output))


@dataclass
class Rig:
    programs: dict[str, Path]  # "settlefs" and "nopassthrough"
    load: Path
    lines: bytes
    rounds: int
    remote: str | None  # for delivery; else stores on this machine stand in
    s3_server: Path | None

    @contextmanager
    def settlefs(
        self, source: Path, config: Mapping[str, object], build: str = "settlefs"
    ) -> Iterator[Mount]:
        """Always with 1,024 descriptors, and a fresh state folder."""
        with scratch() as home:
            (home / "config.json").write_text(json.dumps(config))
            options = f"config={home}/config.json,state={home}/state"
            options += "" if build == "settlefs" else ",nopassthrough"
            command: list[Word] = ["prlimit", "--nofile=1024", self.programs[build], "-fo", options]
            with mounted(command, source, home) as point:
                mount = Mount(self.programs[build], point)
                yield mount
                require(build == "settlefs" or not mount.status()["passthrough"], "nopassthrough")

    @contextmanager
    def mirror(self, subject: str, source: Path, config: Mapping[str, object]) -> Iterator[Path]:
        """`source`, seen through a peer, a build of settlefs, or nothing."""
        if subject in PEERS:
            with scratch() as home, mounted(PEERS[subject], source, home) as point:
                yield point
        elif subject in self.programs:
            with self.settlefs(source, config, subject) as mount:
                yield mount.path
        else:
            yield source

    def sinks(self) -> list[str]:
        return [f"{build} sink" for build in self.programs]

    @contextmanager
    def log_directory(self, subject: str) -> Iterator["LogDirectory"]:
        """An empty one: a build's sink, or else as `mirror` shows it."""
        with scratch() as source:
            if subject.endswith(" sink"):
                with self.settlefs(source, {}, subject.removesuffix(" sink")) as mount:
                    yield LogDirectory(mount.path / "sink", source / "out", mount.status)
            elif subject.endswith(" underneath"):
                (source / "sink").mkdir()
                with self.settlefs(source, {}, subject.removesuffix(" underneath")) as mount:
                    yield LogDirectory(source / "sink", source / "out", mount.status)
            else:
                with self.mirror(subject, source, {}) as point:
                    yield LogDirectory(point, source, lambda: None)

    def sample(self, path: Path, size: int) -> Path:
        """Whole log lines, repeated to about `size` bytes."""
        with open(path, "wb") as file:
            for _ in range(max(1, size // len(self.lines))):
                file.write(self.lines)
        return path

    def write(
        self, source: Path, target: Path, size: int, repeats: int = 1, *more: str
    ) -> list[float]:
        """Seconds, and with "timed" the p99 and longest write in microseconds."""
        return [
            float(n)
            for n in run(
                "sh", "-c", '"$@" 2>&1', "-", self.load, source, target, size, repeats, *more
            ).split()
        ]


def find(program: str) -> str:
    path = shutil.which(program)
    if not path:
        raise SystemExit(f"{program} is missing; scripts/bench installs it")
    return path
