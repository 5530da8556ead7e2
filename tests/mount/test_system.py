"""mount(8), fstab, syslog and systemd."""

import ctypes
import re
import shlex
import socket

import pytest
from harness import BUILD, PROJECT, STRATEGY, need_program, need_root, run


@pytest.mark.parametrize(
    "how", ["-T fstab $PWD/source", "-t fuse.settlefs source source -o $options"]
)
def test_mount_and_fstab_with_syslog(fs, programs, how):
    need_root()
    fs.put("a-2020-01-01.log")
    options = f"config={fs.configure({STRATEGY: 'scheduled'})},state={fs.state_folder}"
    options += ",defaults,nofail,_netdev,x-systemd.after=a.service"
    fs.put("../fstab", f"{fs.source} {fs.source} fuse.settlefs {options} 0 0\n".encode())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        (fs.base / "dev").mkdir()
        syslog.bind(str(fs.base / "dev/log"))
        syslog.settimeout(30)
        # With a /dev of its own, and in a process namespace that takes the daemon with it.
        script = f"""options={options}; mount --bind {programs} /usr/local/bin
            for node in fuse null; do touch dev/$node; mount --bind /dev/$node dev/$node; done
            mount --rbind dev /dev; mount {how}
            findmnt -no FSTYPE source; ls source/.completed
            printf '\\0' > source/sink/a.part; rm source/sink/a.part; umount source; flock state/lock true"""
        namespaces = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
        result = run(*namespaces, "bash", "-ec", script, cwd=fs.base)
        assert (result.stdout, result.stderr) == ("fuse.settlefs\na-2020-01-01.log\n", "")
        assert b"settlefs[" in (message := syslog.recv(1000)) and b"a.part goes to" in message


@pytest.fixture
def units(fs, programs):
    """The installed units, which run the program under test. /etc/settlefs is in the scratch."""
    kinds = "systemdsystemunit systemduserunit dist_overdropin dist_besidedropin dist_varlogdropin"
    targets = [f"install-{name}DATA" for name in kinds.split()]
    folders = [f"systemdsystemunitdir={fs.base}/system", f"systemduserunitdir={fs.base}/user"]
    run("flock", BUILD, "make", "-C", BUILD, *targets, *folders)
    for path in fs.base.glob("*/*.service"):
        text = re.sub(r"(?m)^(Exec\w+=)\S+/settlefs ", rf"\1{programs}/settlefs ", path.read_text())
        path.write_text(text.replace("/etc/settlefs", f"{fs.base}/settlefs"))
    return fs.base


def as_systemd_sees(units, name, *options, folder="system"):
    env = {"SYSTEMD_UNIT_PATH": f"{units}/generated:{units}/{folder}:", "XDG_RUNTIME_DIR": units}
    verify = [need_program("systemd-analyze"), "verify", "--man=no", *options, name]
    assert run(*verify, env=env).stderr == ""
    shown = run(*verify, env={**env, "SYSTEMD_LOG_LEVEL": "debug"}).stdout
    return shown.split(f"-> Unit {name}:")[1].split("-> Unit ")[0]


@pytest.mark.parametrize("unit", ["settlefs", "settlefs-beside"])
def test_a_unit_is_around_the_services_that_log(units, unit):
    seen = as_systemd_sees(units, f"{unit}@var-log.service")
    for later in ("systemd-journal-flush.service", "auditd.service", "sysinit.target"):
        assert f"Before: {later}" in seen
    assert "Conflicts: shutdown.target" in seen and "OOMPolicy: continue" in seen
    assert ("--relinquish-var" in seen) == (unit == "settlefs")


def test_the_unit_for_users_verifies(units):
    seen = as_systemd_sees(units, "settlefs@home-ann-log.service", "--user", folder="user")
    assert "Before: basic.target" in seen


def test_the_environment_of_a_directory_with_a_dash_is_found(fs, units):
    instance = run("systemd-escape", "--path", "/var/log/my-app").stdout.strip()
    fs.put(f"../settlefs/{instance}.env", b"A=1\n")
    unit = units / "system/settlefs@.service"
    unit.write_text(unit.read_text().replace("%t", str(units / "run")))
    seen = as_systemd_sees(units, f"settlefs@{instance}.service")
    # It is shown in double quotes, with a backslash before each $.
    command = re.search(r"ExecStartPre:\s+Command Line: (.*)", seen)[1]
    run(*(word.replace("\\$", "$").replace("$$", "$") for word in shlex.split(command)))
    glob, found = ctypes.CDLL(None).glob, ctypes.create_string_buffer(256)
    patterns = re.findall("EnvironmentFile: -(.*)", seen)
    (pattern,) = (text for text in patterns if glob(text.encode(), 0, None, found) == 0)
    with open(pattern.replace("\\", "")) as file:
        assert file.read() == "A=1\n"


def test_a_directory_on_the_network_is_not_mounted_early(fs, units):
    lines = "host:/a /srv/my-nfs nfs4 defaults 0 0\n/dev/sdz /iscsi ext4 _netdev 0 0\n"
    env = {"SYSTEMD_FSTAB": fs.put("../fstab", lines.encode())}
    late, early = ["srv-my\\x2dnfs-log", "iscsi"], ["srv-log", "iscsi2"]
    for instance in late + early:
        fs.put(f"../settlefs/{instance}.json", b"{}")
    script = (PROJECT / "system/settlefs-generator").read_text()
    script = script.replace("/etc/settlefs", f"{units}/settlefs")
    run("sh", "-c", script, "generator", units / "generated", env=env)
    masked = {path.parent.name for path in units.glob("generated/settlefs@*/early.conf")}
    assert masked == {f"settlefs@{instance}.service.d" for instance in late}
    assert "After: sysinit.target" in as_systemd_sees(units, "settlefs@iscsi.service")
