"""All of /var/log, with Debian's services and its own rules for logrotate."""

import pytest

from logs import ARCHIVE

SERVICES = ("nginx", "apache", "syslog", "audit")
# The real unit, with its sandbox, but with no wait for the next day.
LOGROTATE = "systemctl start logrotate"
FORCE_LOGROTATE = r"""mkdir /etc/systemd/system/logrotate.service.d
printf '[Service]\nExecStart=\nExecStart=/usr/sbin/logrotate -f /etc/logrotate.conf\n' \
    > /etc/systemd/system/logrotate.service.d/force.conf
"""
ROTATE = f"{LOGROTATE}; systemctl kill -s USR1 --kill-whom=main auditd"


def enable(logs, unit):
    logs.configure("var-log", ARCHIVE)
    logs.machine.run(f"{FORCE_LOGROTATE} systemctl enable {unit} apache2 auditd")


def start(logs, unit):
    """The services open their logs anew, as they would at boot."""
    enable(logs, unit)
    logs.machine.run(
        f"""systemctl start {unit}
        systemctl restart systemd-journald
        journalctl --flush
        systemctl restart rsyslog nginx apache2 auditd"""
    )


def rotate_and_check(logs):
    machine = logs.machine
    machine.wait_for(f"grep -qw line-syslog-{logs.written['syslog']} /var/log/syslog")
    machine.run(ROTATE)
    logs.check_archive("/var/log")
    journal = "journalctl --sync; journalctl -D /var/log/journal -t numbered -o cat"
    assert logs.printed_by(journal) == logs.expected("syslog")
    machine.run("journalctl --verify")
    assert machine.run("systemctl --failed --no-legend") == ""


@pytest.mark.parametrize("unit", ["settlefs@var-log", "settlefs-beside@var-log"])
def test_three_days_of_logrotate(machine, logs, unit):
    start(logs, unit)
    is_over = "fuse.settlefs" in machine.run("findmnt -no FSTYPE -T /var/log")
    assert is_over == ("beside" not in unit)
    for _ in range(2):
        logs.write(*SERVICES)
        machine.run(ROTATE)
    logs.write(*SERVICES)
    rotate_and_check(logs)
    machine.run("ls /var/log/{syslog,nginx/access.log,apache2/access.log}.3.gz")


def test_a_reboot_with_var_log_on_a_disk_of_its_own(machine, logs):
    enable(logs, "settlefs@var-log")
    machine.run(
        """journalctl --relinquish-var  # or the copy would be of an open journal
        truncate -s 300M /log.disk
        mke2fs -qt ext4 -d /var/log /log.disk
        echo '/log.disk /var/log ext4 loop 0 0' >> /etc/fstab"""
    )
    for _ in range(2):
        machine.reboot()
        device = machine.run("stat -c %d /var/log")
        for service in ("rsyslog", "auditd", "nginx", "apache2", "systemd-journald"):
            files = f"find /proc/$(systemctl show -P MainPID {service})/fd -lname '/var/log/*'"
            assert set(machine.run(files + " -exec stat -Lc %d {} +").split()) == {device.strip()}
        logs.write(*SERVICES)
    assert "fuse.settlefs" in machine.run("findmnt -no FSTYPE /var/log")
    assert not machine.run("find /var/log/journal -name '*~'"), "a journal was not closed"
    rotate_and_check(logs)


def kill_for_want_of_memory(machine, pid):
    machine.run(f"echo 1000 > /proc/{pid}/oom_score_adj; echo f > /proc/sysrq-trigger")
    machine.wait_for(f"dmesg | grep 'Killed process {pid} '")


def restart(logs):
    logs.machine.run("systemctl restart settlefs@var-log")


def needrestart(logs):
    """After what an upgrade of a library does."""
    shown = logs.machine.run(
        """library=$(realpath /usr/lib/x86_64-linux-gnu/libfuse3.so.3)
        cp $library $library.new; mv $library.new $library
        needrestart -l -r a"""
    )
    assert "settlefs@var-log" in shown
    pid = logs.status("/var/log")["server_pid"]
    assert "libfuse3" not in logs.machine.run(f"sed -n /deleted/p /proc/{pid}/maps")


def oom_kill_of_the_server(logs):
    kill_for_want_of_memory(logs.machine, logs.status("/var/log")["server_pid"])


def oom_kill_of_rclone(logs):
    logs.machine.run("echo > /var/log/other.log.1")
    logs.machine.wait_for("ls /srv/archive/other.log*")
    kill_for_want_of_memory(logs.machine, int(logs.machine.run("pgrep -nx rclone")))


@pytest.mark.quick
def test_loggers_notice_no_restart_and_no_oom_kill(machine, logs):
    start(logs, "settlefs@var-log")
    logs.start_steady_writer("/var/log/steady.log")
    logs.write(*SERVICES)
    for event in (restart, needrestart, oom_kill_of_the_server, oom_kill_of_rclone):
        event(logs)
        logs.write(*SERVICES)
        machine.run(f"systemctl is-active settlefs@var-log  # after {event.__name__}")
    logs.stop_steady_writer()
    machine.run("mv /var/log/steady.log{,.1}")
    rotate_and_check(logs)
