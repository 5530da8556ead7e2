import collections
import ctypes
import os
import re
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import BUILD, PROJECT, Mount, run  # noqa: E402

CLONE_NEWNS = 0x20000
# A sweep repeats one scenario for each call, so a short run has one that stands for all.
SLOW = re.compile(
    r"_at_each_call_of_(?!closing_and_compressing\[gzip-EIO)|Sftp|WebDav|thousand_rounds"
    "|does_not_wake|limit_on_open_files_is|transfer_that_stalls|between_the_check_and"
    r"|follows_the_model\[[3-7]|past_many_others\[unmount|silent_store|gets_its_final_name\[consumer"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Workers take runs of neighbouring tests, so the slow sweeps are spread over the first half."""
    seen = set()
    for item in items:
        if SLOW.search(item.name):
            item.add_marker(pytest.mark.slow)
        if item.function in seen:
            item.add_marker(pytest.mark.further)
        if not item.get_closest_marker("slow"):
            seen.add(item.function)
    sweeps = re.compile("_at_each_call_of_|test_whole_chain")
    slow = [item for item in items if sweeps.search(item.nodeid) and "remote" not in item.nodeid]
    items[:] = [item for item in items if item not in slow]
    for number, item in enumerate(slow):
        items.insert(number * len(items) // (2 * len(slow)), item)


def pytest_terminal_summary(terminalreporter):
    """One line for each reason to skip, where pytest would give one for each test."""
    skipped = terminalreporter.stats.get("skipped", [])
    for reason, count in collections.Counter(report.longrepr[2] for report in skipped).items():
        terminalreporter.write_line(f"{count} {reason.replace('Skipped', 'skipped', 1)}")


def scratch_directory():
    """On a disk, and open to the other users that tests run as."""
    path = Path(tempfile.mkdtemp(prefix="settlefs-test-", dir="/var/tmp"))
    path.chmod(0o755)
    return path


def enter_private_mounts(scratch):
    """Root's test mounts then vanish with the tests, however those end."""
    if os.geteuid() != 0 or ctypes.CDLL(None).unshare(CLONE_NEWNS) != 0:
        return
    run("mount", "--make-rprivate", "/")
    # A machine without udev leaves /dev/fuse to root. This copy is only the tests' to see.
    if os.path.exists("/dev/fuse") and os.stat("/dev/fuse").st_mode & 0o006 != 0o006:
        devices = scratch / "devices"
        devices.mkdir()
        run("mount", "-t", "tmpfs", "-o", "mode=700", "tmpfs", devices)
        os.mknod(devices / "fuse", stat.S_IFCHR, os.stat("/dev/fuse").st_rdev)
        os.chmod(devices / "fuse", 0o666)
        run("mount", "--bind", devices / "fuse", "/dev/fuse")
        run("umount", devices)


@pytest.fixture(scope="session", autouse=True)
def programs():
    scratch = scratch_directory()
    enter_private_mounts(scratch)
    shutil.copy(BUILD / "settlefs", scratch)
    os.umask(0o022)
    for name in list(os.environ):  # tests name their own stores and keys
        if name.startswith(("AWS_", "AZURE_", "RCLONE_", "HADOOP_", "KRB5")):
            del os.environ[name]
    os.environ.update(PATH=f"{scratch}:{os.environ['PATH']}:/usr/sbin:/sbin", TZ="UTC")
    os.environ.update(LC_ALL="C.UTF-8", RCLONE_CONFIG="/dev/null")
    yield scratch
    shutil.rmtree(scratch)


def mount_factory():
    made = []

    def make():
        made.append(Mount(scratch_directory()))
        return made[-1]

    yield make
    for mount in reversed(made):
        try:
            mount.close()
        finally:
            subprocess.run(["rm", "-rf", "--one-file-system", mount.base], check=False)


new_fs = pytest.fixture(mount_factory, name="new_fs")
new_module_fs = pytest.fixture(mount_factory, name="new_module_fs", scope="module")


@pytest.fixture
def fs(new_fs):
    return new_fs()


@pytest.fixture(scope="session")
def faults(programs):
    """Gives the environment for a daemon whose calls fail as tests/tools/faults.c describes."""
    library = programs / "faults.so"
    run("cc", "-shared", "-fPIC", "-D_GNU_SOURCE", PROJECT / "tests/tools/faults.c", "-o", library)
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return lambda **settings: {"LD_PRELOAD": library, "ASAN_OPTIONS": sanitizer, **settings}
