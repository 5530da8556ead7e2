"""A guest in qemu. It is booted once, and saved; each test goes on from that moment."""

import json
import os
import select
import socket
import subprocess
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
IMAGE = Path(os.environ["SETTLEFS_IMAGE"])
WORK = Path(os.environ["SETTLEFS_WORK"])
PATIENCE = 240  # seconds for a boot or a script


class Machine:
    def __init__(self):
        self.qemu = None

    def prepare(self):
        """Boots a fresh disk, installs the package, and saves the running machine."""
        create = ["qemu-img", "create", "-qf", "qcow2", "-F", "raw", "-b", IMAGE / "disk"]
        subprocess.run([*create, WORK / "disk.qcow2"], check=True)
        self.power_on()
        self.run("dpkg -i /opt/settlefs.deb; mkdir -p /etc/settlefs /srv/archive; sync")
        self.monitor.sendall(b"savevm ready\nquit\n")
        assert self.qemu.wait(PATIENCE) == 0
        self.cut_power()

    def resume(self):
        self._start("-loadvm", "ready")

    def power_on(self):
        self._start()
        self._await_boot()

    def reboot(self):
        self.run("systemd-run --quiet --no-block systemctl reboot")
        self._await_boot()

    def cut_power(self):
        if self.qemu:
            self.qemu.kill()
            self.qemu.wait()
            self.port.close()
            self.monitor.close()
            self.qemu = None

    def run(self, script, status=0, timeout=PATIENCE):
        """Gives the output of a script that root runs under `set -e`. A None status accepts any."""
        self.port.sendall(json.dumps(script).encode() + b"\n")
        answer = self._receive(timeout)
        assert status in (
            None,
            answer["status"],
        ), f"{script}\n{answer['status']}: {answer['output']}"
        return answer["output"]

    def wait_for(self, condition):
        self.run(f"until {condition}; do [ $SECONDS -lt {PATIENCE // 3} ]; sleep 0.3; done")

    def _start(self, *arguments):
        self.port, port = socket.socketpair()
        self.monitor, monitor = socket.socketpair()
        self.pending = b""
        options = {
            "-accel": "tcg",
            "-cpu": "Nehalem",
            "-m": "1400",
            "-nic": "none",
            "-display": "none",
            "-kernel": IMAGE / "vmlinuz",
            "-initrd": IMAGE / "initrd.img",
            "-append": "root=/dev/vda rw console=ttyS0 quiet mitigations=off",
            "-serial": "chardev:console",
            "-mon": "monitor",
        }
        command = ["qemu-system-x86_64", "-nodefaults", *sum(options.items(), ()), *arguments]
        command += ["-drive", f"file={WORK}/disk.qcow2,if=virtio,cache=unsafe,discard=unmap"]
        command += ["-drive", f"file={WORK}/files.tar,if=virtio,format=raw,readonly=on"]
        command += ["-chardev", f"file,id=console,path={WORK}/console,append=on"]
        command += ["-chardev", f"socket,id=monitor,fd={monitor.fileno()}"]
        command += ["-chardev", f"socket,id=agent,fd={port.fileno()}"]
        command += [
            "-device",
            "virtio-serial",
            "-device",
            "virtserialport,chardev=agent,name=agent",
        ]
        with port, monitor:
            self.qemu = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                stdin=subprocess.DEVNULL,
                pass_fds=[port.fileno(), monitor.fileno()],
            )

    def _await_boot(self):
        assert self._receive(PATIENCE) == {"booted": True}
        self.run("systemctl is-system-running --wait || { systemctl --failed; false; }")

    def _receive(self, timeout):
        deadline = time.monotonic() + timeout
        while b"\n" not in self.pending:
            if not select.select([self.port], [], [], max(0, deadline - time.monotonic()))[0]:
                self.cut_power()
                raise TimeoutError(f"the guest did not answer in {timeout} s")
            data = self.port.recv(65536)
            assert data, "qemu has ended"
            self.pending += data
        line, self.pending = self.pending.split(b"\n", 1)
        return json.loads(line)
