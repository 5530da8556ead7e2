"""Runs tests/mount in the guest, on the installed program. Arguments go to pytest."""

import shlex
import sys

from machine import Machine

# These need a build tree.
LEFT_OUT = [
    "--ignore=test_layers.py",
    "--ignore=test_plugins.py",
    "--ignore=test_system.py",
    "--deselect=test_commands.py::test_the_tests_and_pages_that_the_manual_names_exist",
    "--deselect=test_commands.py::test_the_key_references_are_those_of_the_table",
]


def main():
    arguments = shlex.join(LEFT_OUT + (sys.argv[1:] or ["-m", "not slow and not services"]))
    machine = Machine()
    try:
        machine.prepare()
        machine.resume()
        machine.run(
            f"""cd /opt/tests/mount; uname -sr > /run/output
            export SETTLEFS_BUILD=/usr/bin SETTLEFS_PATIENCE=120
            (python3 -m pytest -q --tb=short {arguments} && status=0 || status=$?
             echo $status > /run/status) &>> /run/output &"""
        )
        shown, status = 0, ""
        while not status:
            status = machine.run("sleep 5; [ ! -e /run/status ] || cat /run/status")
            output = machine.run("cat /run/output")
            print(output[shown:], end="", flush=True)
            shown = len(output)
        return int(status)
    finally:
        machine.cut_power()


sys.exit(main())
