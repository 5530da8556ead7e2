"""nginx and others log into the sink, through what happens to a machine."""

import pytest

from logs import ARCHIVE, SINK

STEADY = "/srv/log/sink/nginx/steady.log"


def test_the_sink_underneath(machine, logs):
    logs.mount_sink("settlefs-beside@srv-log")
    assert machine.run("findmnt -no FSTYPE -T /srv/log/sink/nginx/access.log") == "ext4\n"
    logs.start_steady_writer(STEADY)
    for action in ("restart", "stop", "start"):
        logs.write("sink")
        machine.run(f"systemctl {action} settlefs-beside@srv-log")
    logs.write("sink")
    logs.stop_steady_writer()
    logs.check_archive("/srv/log")


@pytest.mark.parametrize("unit", ["settlefs@srv-log", "settlefs-beside@srv-log"])
def test_a_power_cut(machine, logs, unit):
    """Some lines are in the archive, some on their way there, and some only synced."""
    logs.mount_sink(unit)
    machine.run("sync")
    logs.write("sink")
    logs.check_archive("/srv/log")
    append = f"dd of={STEADY} oflag=append conv=notrunc,fsync status=none"
    machine.run(
        f"""seq -f line-synced-%g 1 500 | {append}
        settlefs flush /srv/log
        seq -f line-synced-%g 501 1000 | {append}"""
    )
    logs.written["synced"] = 1000
    machine.cut_power()
    machine.power_on()
    logs.write("sink")
    logs.check_archive("/srv/log")


def test_an_upgrade_from_0_2_0(machine, logs):
    machine.run("dpkg --purge settlefs; dpkg -i /opt/release-0.2.0.deb; mkdir -p /etc/settlefs")
    logs.mount_sink()
    logs.write("sink")
    logs.check_archive("/srv/log")
    logs.start_steady_writer(STEADY)
    logs.write("sink")
    machine.run("dpkg -i /opt/settlefs.deb")
    machine.run(f"cmp /proc/{logs.status('/srv/log')['server_pid']}/exe /usr/bin/settlefs")
    logs.write("sink")
    machine.run("needrestart -l -r a")  # as apt does next
    logs.write("sink")
    logs.stop_steady_writer()
    logs.check_archive("/srv/log")


def test_purge(machine, logs):
    logs.mount_sink()
    logs.configure("var-log", {})
    machine.run("systemctl enable --now settlefs-beside@var-log")
    logs.write("sink")
    logs.check_archive("/srv/log")
    logs.write("sink")
    machine.run("dpkg --purge settlefs")
    assert "settlefs" not in machine.run("cat /proc/mounts; ps -eo comm")
    assert machine.run("find /etc/systemd -name 'settlefs*' -type l") == ""
    machine.run("systemctl restart nginx")
    logs.write("sink")

    machine.run("dpkg -i /opt/settlefs.deb; mkdir -p /etc/settlefs")
    logs.mount_sink()
    logs.check_archive("/srv/log")


def test_the_mount_of_an_ordinary_user(machine, logs):
    alice = "runuser -u alice -- env XDG_RUNTIME_DIR=/run/user/2000"
    unit = "settlefs@home-alice-log"
    logs.configure("alice", SINK)
    machine.run(
        f"""useradd -m -u 2000 alice; chown alice /srv/archive; cd /home/alice
        loginctl enable-linger alice; systemctl start user@2000
        {alice} mkdir -p log .config/settlefs
        {alice} cp /etc/settlefs/alice.json .config/settlefs/home-alice-log.json
        {alice} systemctl --user enable --now {unit}
        {alice} bash -ec 'exec 3>> log/sink/nginx/app.log
            seq -f line-user-%g 1 10 >&3
            systemctl --user restart {unit}
            seq -f line-user-%g 11 20 >&3'"""
    )
    logs.written["user"] = 20
    logs.check_archive("/home/alice/log", prefix=alice)
    machine.run(f"{alice} systemctl --user stop {unit}")
    assert "settlefs" not in machine.run("cat /proc/mounts")


# Prints how many lines were accepted. Each fills a block, so that none is cut short.
FILL = """
import errno, os, sys
log = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
for count in range(1000):
    try:
        assert os.write(log, f"line-{sys.argv[2]}-{count + 1}\\n".rjust(4096).encode()) == 4096
        os.fsync(log)
    except OSError as error:
        assert error.errno == errno.EDQUOT, error
        sys.exit(print(count))
sys.exit("no quota applied")
"""


def test_quotas(machine, logs):
    """Each of two users has 256 KiB: one fills it through the mirror, one through the sink."""
    logs.configure("srv-log", ARCHIVE)
    machine.run(
        f"""cat > /run/fill.py << 'END'\n{FILL}\nEND
        truncate -s 100M /log.disk; mke2fs -qt ext4 -b 4096 -O quota /log.disk
        mkdir /srv/log; mount -o loop,usrquota /log.disk /srv/log; chmod 1777 /srv/log
        for user in alice bob; do useradd $user; setquota -u $user 0 256 0 0 /srv/log; done
        systemctl start settlefs@srv-log; chmod 1777 /srv/log/sink"""
    )
    for user, path in (("alice", "alice.log"), ("bob", "sink/bob.log")):
        fill = f"runuser -u {user} -- python3 /run/fill.py /srv/log/{path} {user}"
        logs.written[user] = int(machine.run(fill))
        assert 32 <= logs.written[user] <= 64
    machine.run("seq -f line-root-%g 1 10 >> /srv/log/sink/root.log; mv /srv/log/alice.log{,.1}")
    logs.written["root"] = 10
    logs.check_archive("/srv/log")


@pytest.mark.parametrize("unit", ["settlefs@var-log", "settlefs-beside@var-log"])
def test_services_with_a_dynamic_user(machine, logs, unit):
    """One has a new directory, one a directory with a log in it, and one a named sink."""
    logs.configure("var-log", {**ARCHIVE, "sinks": {"named": {}}})
    machine.run(
        f"""systemctl start {unit}
        mkdir /var/log/sink/old; echo line-before-1 >> /var/log/sink/old/app.log"""
    )
    logs.written["before"] = 1
    for first in (1, 11):
        for name in ("new", "old", "named"):
            machine.run(
                f"""systemd-run --wait --pipe -p DynamicUser=yes -p LogsDirectory=sink/{name} sh -c \\
                    'seq {first} {first + 9} | sed s/^/line-{name}-/ \\
                        >> /var/log/sink/{name}/app.log' < /dev/null 2>&1 | cat
                [ -L /var/log/sink/{name} ]"""
            )
            logs.written[name] += 10
        machine.run(f"systemctl restart {unit}")
    logs.check_archive("/var/log")


def test_the_environment_of_a_directory_with_a_dash(machine):
    machine.run(
        """instance=$(systemd-escape --path /srv/my-log); mkdir /srv/my-log
        echo {} > "/etc/settlefs/$instance.json"; echo SECRET=1 > "/etc/settlefs/$instance.env"
        systemctl start "settlefs@$instance"
        grep -zx SECRET=1 /proc/$(systemctl show -P MainPID "settlefs@$instance")/environ"""
    )


# Spends nearly all of its time waiting for the server, and prints how many lines it wrote.
BUSY = """
import os
log, count = os.open("/srv/log/sink/busy.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_DSYNC), 0
while not os.path.exists("/run/enough"):
    count += 1
    os.write(log, b"line-busy-%d\\n" % count)
os.close(log)
print(count)
"""


def test_suspend_under_a_busy_writer(machine, logs):
    """With pm_test, the kernel freezes every process, waits for five seconds and thaws them."""
    logs.mount_sink()
    machine.run(
        f"""cat > /run/busy.py << 'END'\n{BUSY}\nEND
        systemd-run --unit busy -p StandardOutput=file:/run/count python3 /run/busy.py
        echo freezer > /sys/power/pm_test"""
    )
    machine.wait_for("[ -e /srv/log/sink/busy.log ]")
    for _ in range(3):
        machine.run("systemctl start systemd-suspend.service")
    assert machine.run("cd /sys/power/suspend_stats; cat success fail") == "3\n0\n"
    assert machine.run("find /sys/fs/cgroup -name settlefs-sleep; touch /run/enough") == ""
    machine.wait_for("[ -s /run/count ]")
    logs.written["busy"] = int(machine.run("cat /run/count"))
    logs.check_archive("/srv/log")
