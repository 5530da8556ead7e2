"""Runs in the guest: takes shell scripts from the host, and answers with their output and status.

Each message is a line of JSON. Output goes through a file, which a daemon may keep open for ever.
"""

import json
import os
import subprocess
import tempfile
import time

PORT = "/dev/virtio-ports/agent"


def main():
    while not os.path.exists(PORT):
        time.sleep(0.1)
    with open(PORT, "r+b", buffering=0) as port:

        def send(**message):
            data = json.dumps(message).encode() + b"\n"
            while data:
                data = data[port.write(data) :]

        send(booted=True)
        pending = b""
        while True:
            while b"\n" not in pending:
                if not (data := port.read(65536)):
                    time.sleep(0.1)  # the host is not connected
                pending += data
            line, pending = pending.split(b"\n", 1)
            with tempfile.TemporaryFile(dir="/run") as output:
                status = subprocess.call(
                    ["bash", "-eo", "pipefail", "-c", json.loads(line)],
                    stdout=output,
                    stderr=output,
                    env={**os.environ, "HOME": "/root", "LC_ALL": "C.UTF-8"},
                )
                output.seek(0)
                send(status=status, output=output.read().decode(errors="replace"))


main()
