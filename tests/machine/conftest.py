import pytest

pytest.register_assert_rewrite("machine", "logs")

from logs import Logs  # noqa: E402
from machine import Machine  # noqa: E402


@pytest.fixture(scope="session")
def saved_machine():
    machine = Machine()
    try:
        machine.prepare()
        yield machine
    finally:
        machine.cut_power()


@pytest.fixture
def machine(saved_machine):
    saved_machine.resume()
    yield saved_machine
    saved_machine.cut_power()


@pytest.fixture
def logs(machine):
    return Logs(machine)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Adds the end of the guest's journal to a failure."""
    report = (yield).get_result()
    machine = item.funcargs.get("machine")
    if report.when == "call" and report.failed and machine and machine.qemu:
        script = "timeout 30 journalctl -n 400 | grep -v line- | tail -n 50"
        report.sections.append(("journal", machine.run(script, status=None)))
