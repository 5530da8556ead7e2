"""mount(8), fstab, syslog and systemd."""

import socket

import pytest
from harness import BUILD, STRATEGY, need_program, need_root, run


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


def test_the_systemd_unit_verifies(fs, programs):
    run("make", "-C", BUILD, "system/settlefs@.service")
    unit = (BUILD / "system/settlefs@.service").read_text()
    installed = unit.split("ExecStart=")[1].split()[0]
    path = fs.put(
        "settlefs@var-log.service", unit.replace(installed, f"{programs}/settlefs").encode()
    )
    assert run(need_program("systemd-analyze"), "verify", "--man=no", path).stderr == ""
