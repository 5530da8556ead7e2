"""The two processes of a mount, and the commands that replace one of them."""

import json
import os
import re
import select
import shutil
import signal
from pathlib import Path

import pytest
from harness import BUILD, FLAT, NOON, PROJECT, STRATEGY, append, is_mounted
from harness import need_root, run, wait_for

PLUG_IN = """#include <settlefs/strategy.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static void judge(void *i, const struct settlefs_file *f, struct settlefs_verdict *v)
{
    if (strstr(f->path, "bad") && f->size < 10) _exit(0);
    while (strstr(f->path, "slow") && access("%s", F_OK) == 0) usleep(1000);
    v->state = SETTLEFS_COMPLETED;
}
SETTLEFS_STRATEGY(.name = "frail", .should_complete = judge);"""


def plug_in(fs, folder=None):
    source, library = fs.base / "plugin.c", (folder or fs.base) / "plugin.so"
    source.write_text(PLUG_IN % (fs.base / "hold"))
    run("cc", "-shared", "-fPIC", f"-I{PROJECT}/include", source, "-o", library)
    return library


def install(fs, script=None):
    """Puts settlefs, or a script, where `own_program` finds it."""
    new = fs.base / "new"
    if script:
        new.write_text(f"#!/bin/sh\n{script}\n")
        new.chmod(0o755)
    else:
        shutil.copy(BUILD / "settlefs", new)
    return new.rename(fs.base / "settlefs")


def own_program(fs):
    install(fs)
    return {"PATH": f"{fs.base}:{os.environ['PATH']}"}


def proc(pid, name):
    return Path(f"/proc/{pid}/{name}").read_text()


def replace(fs, how):
    fs.restart() if how == "restart" else fs.kill_server(getattr(signal, how))


@pytest.mark.parametrize(
    "how, cause",
    [("SIGKILL", "signal 9"), ("SIGTERM", "SIGTERM"), ("restart", "settlefs restart")],
)
def test_a_new_server_goes_on_where_the_last_stopped(fs, how, cause):
    fs.put("read")
    fs.mount({"on.completed": ["true"]}, clock=NOON)
    fs.reload({"on.completed": ["true"], "sink.directory.template": "new/"})
    fs.read("read")
    fs.clock("2026-03-12T13:00:00Z")
    writer = fs.open(fs.sink / "a")
    writer.write(b"one")
    before = fs.status()
    assert (before["restarts"], before["last_restart_cause"]) == (0, None)
    replace(fs, how)
    after = fs.status()
    assert (after["pid"], after["server_pid"]) == (fs.daemon.pid, fs.server_pid)
    assert after["restarts"] == 1 and cause in after["last_restart_cause"]
    for field in "time", "reloads", "commands", "instance":
        assert after[field] == before[field]
    assert cause in run("settlefs", "status", fs.path).stdout
    metrics = run("settlefs", "status", "--prometheus", fs.path).stdout
    assert re.search(r"^settlefs_restarts_total\S* 1$", metrics, re.M)
    writer.write(b" line\n")
    writer.close()
    fs.flush()
    assert list(fs.files("new").values()) == [b"one line\n"]


def test_an_offset_that_was_not_saved_outlives_a_kill(fs):
    fs.put("a")
    fs.mount().read("a")
    fs.kill_server()
    assert fs.offset("a") == 7
    assert fs.remount().offset("a") == 7


def test_a_soft_limit_on_file_size_lets_it_mount_and_stays(fs):
    fs.mount(wrapper=["prlimit", "--fsize=100000000:unlimited"])
    assert re.search(r"Max file size +100000000 ", proc(fs.server_pid, "limits"))


def test_a_limit_on_address_space_is_raised_or_refused_before_any_change(fs):
    if "san.so" in run("ldd", BUILD / "settlefs").stdout:
        pytest.skip("a sanitizer cannot start under such a limit")
    hard = ["prlimit", f"--as={4 << 30}", "setpriv", "--bounding-set=-sys_resource"]
    refusal = run(*hard[: 4 if os.geteuid() == 0 else 2], *fs.command_line(), status=1).stderr
    assert "ulimit -v" in refusal and not fs.state_folder.exists()
    fs.mount(FLAT, wrapper=["prlimit", f"--as={4 << 30}:{99 << 30}"])
    fs.restart()
    append(fs.sink / "a", b"line\n")
    assert list(fs.files().values()) == [b"line\n"]


def test_the_keeper_is_small_sleeps_and_shields_only_itself(fs):
    keeper = fs.mount().daemon.pid
    fs.restart()
    wait_for(lambda: "sigtimedwait" in proc(keeper, "wchan"))
    status = proc(keeper, "status")
    switches = re.findall(r"ctxt_switches.*", status)
    if "san.so" not in proc(keeper, "maps"):
        assert int(re.search(r"VmRSS:\s*(\d+)", status)[1]) < 2048
    append(fs.sink / "a", b"line\n")
    fs.flush()
    assert re.findall(r"ctxt_switches.*", proc(keeper, "status")) == switches
    assert proc(fs.server_pid, "oom_score_adj") == proc("self", "oom_score_adj")
    if run("choom", "-n", "-1000", "--", "true", status=None).returncode == 0:
        assert proc(keeper, "oom_score_adj") == "-1000\n"


def test_a_successor_needs_neither_the_file_nor_the_mount(fs):
    fs.path = fs.source
    fs.config_file = fs.source / "config.json"
    fs.put("a")
    fs.mount({STRATEGY: str(plug_in(fs, fs.source))})
    fs.config_file.write_text("{ broken")
    fs.kill_server()
    assert fs.attribute("a", "strategy") == "frail"


@pytest.mark.parametrize("through", ["mount", "link", "relative link"])
def test_a_successor_does_not_enter_the_mount_that_a_template_names(fs, through):
    fs.path = fs.source
    (fs.source / "deep").mkdir()
    (fs.base / "link").symlink_to(fs.source / "deep")
    (fs.base / "relative link").symlink_to(f"../{fs.base.name}/./link/")
    start = fs.source / "deep" if through == "mount" else fs.base / through
    fs.mount({"sink.directory.template": f"{start}/out/"})
    for how in "SIGKILL", "restart":
        append(fs.path / "sink/a", f"{how}\n".encode())
        (fs.path / how).touch()  # so that the kernel has no attributes of the root
        replace(fs, how)
    fs.flush()
    assert list(fs.files("deep/out").values()) == [b"SIGKILL\nrestart\n"]


@pytest.mark.parametrize("mended", [True, False])
def test_a_server_that_cannot_start_is_tried_again(fs, mended):
    library = plug_in(fs)
    fs.mount({STRATEGY: str(library)})
    away = library.rename(fs.base / "away")
    os.kill(fs.server_pid, signal.SIGKILL)
    wait_for(lambda: re.search("could not start: .*plugin.so.*again in 100 ms", fs.log))
    if mended:
        away.rename(library)
        assert fs.status()["restarts"] == 1
    else:
        fs.unmount(status=1)


def test_a_server_that_dies_while_the_mount_ends_is_replaced(fs):
    fs.mount(FLAT).open(fs.sink / "a").write(b"line\n")
    server = fs.freeze_server()
    fs.daemon.terminate()
    wait_for(lambda: int(re.search(r"ShdPnd:\s*(\w+)", proc(server, "status"))[1], 16))
    os.kill(server, signal.SIGKILL)
    assert fs.reap() == 0 and not is_mounted(fs.path)
    assert list(fs.files("out").values()) == [b"line\n"]


def test_a_restart_moves_to_the_new_program_and_configuration(fs):
    fs.mount(FLAT, env=own_program(fs))
    program = install(fs)
    fs.configure({"sink.directory.template": "new/"})
    fs.restart()
    for pid in fs.daemon.pid, fs.server_pid:
        assert os.path.samefile(f"/proc/{pid}/exe", program)
    fs.kill_server()
    append(fs.sink / "a", b"line\n")
    fs.flush()
    assert list(fs.files("new").values()) == [b"line\n"]


@pytest.mark.parametrize(
    "script, config, cause",
    [
        (None, {"sink.idle.timeuot": "1s"}, "unknown key"),
        (None, {STRATEGY: "./gone.so"}, "cannot load the plug-in"),
        (None, {"timezone": "Asia/Tokyo"}, "cannot change while mounted"),
        ("exit 0", {}, "not a settlefs"),
        ("echo libx.so is missing; exit 127", {}, "libx.so is missing"),
        (f'shift; exec {BUILD}/settlefs --can-take-over=0 "$@"', {}, "has version 0"),
    ],
)
def test_a_program_that_cannot_take_over_says_so_first(fs, script, config, cause):
    server = fs.mount(env=own_program(fs)).server_pid
    install(fs, script)
    fs.configure(config)
    assert cause in fs.restart(status=1).stderr
    assert (fs.status()["server_pid"], fs.status()["restarts"]) == (server, 0)
    assert cause in fs.status()["restart_failure"]
    install(fs)
    fs.configure({})
    fs.restart()
    assert fs.status()["restart_failure"] is None


def test_a_program_that_fails_after_all_gives_way_to_the_old(fs):
    fs.mount(FLAT, env=own_program(fs))
    old = os.stat(fs.base / "settlefs")
    writer = fs.open(fs.sink / "a")
    library = plug_in(fs)
    fs.configure({STRATEGY: str(library)})
    install(fs, f'[ "$SETTLEFS_ESTATE" ] && rm {library}; exec {BUILD}/settlefs "$@"')
    assert "cannot load the plug-in" in fs.restart(status=1).stderr
    assert os.path.samestat(os.stat(f"/proc/{fs.server_pid}/exe"), old)
    writer.write(b"line\n")
    fs.flush()
    assert list(fs.files("out").values()) == [b"line\n"]
    install(fs)
    fs.configure(FLAT)
    fs.restart()


def test_a_restart_of_a_mount_whose_source_is_named_almost_like_a_command(fs):
    (fs.base / "s").mkdir()
    words = ["settlefs", "s", "mount", "-f", "-o", "state=state"]
    keeper = fs.spawn("timeout", "60", *words, cwd=fs.base)
    wait_for(lambda: is_mounted(fs.path))
    before = fs.status()["server_pid"]
    fs.restart()
    assert fs.status()["server_pid"] != before and keeper.poll() is None


def test_restart_all_goes_on_past_a_failure(new_fs):
    """In a mount namespace of its own, so that it finds no mount but these."""
    need_root()
    bad, good, users = new_fs(), new_fs(), new_fs()
    run("chown", "-R", "nobody", users.base)
    script = f"""grep ' fuse.settlefs ' /proc/self/mounts | cut -d' ' -f2 | xargs -r umount -l
        trap 'umount {bad.path} {good.path} {users.path}' EXIT
        {" ".join(map(str, bad.command_line()))}
        {" ".join(map(str, good.command_line()))}
        setpriv --reuid=nobody --regid=nogroup --clear-groups \\
            {" ".join(map(str, users.command_line()))}
        echo broken > {bad.config_file}
        ! settlefs restart --all || exit 1
        for path in {bad.path} {good.path} {users.path}; do settlefs status --json $path; done"""
    result = run("unshare", "-mpf", "--mount-proc", "--kill-child", "bash", "-ec", script)
    assert [json.loads(line)["restarts"] for line in result.stdout.splitlines()] == [0, 1, 1]
    assert str(bad.path) in result.stderr and str(good.path) not in result.stderr


def test_reload_names_the_mistakes(fs):
    fs.mount().configure({"sink.idle.timeuot": "1s", "timezone": "Nowhere"})
    said = run("settlefs", "reload", fs.path, status=2).stderr
    assert "sink.idle.timeuot" in said and "Nowhere" in said
    fs.configure(FLAT)
    run("settlefs", "reload", fs.path)
    assert (fs.status()["reloads"], fs.status()["failed_reloads"]) == (1, 1)


@pytest.mark.parametrize("process", ["pid", "server_pid"])
def test_one_sighup_is_one_reload(fs, process):
    fs.mount()
    os.kill(fs.status()[process], signal.SIGHUP)
    wait_for(lambda: fs.status()["reloads"] > 0)
    fs.restart()
    assert fs.status()["reloads"] == 1


def test_followers_get_each_event_once(fs):
    fs.put("old.done")
    fs.put("old")
    follower = fs.mount({STRATEGY: "marker"}).follow_events()
    for name in "abc":
        server = fs.freeze_server()
        fs.put(name)
        fs.put(f"{name}.done")
        os.kill(server, signal.SIGKILL)
        event = json.loads(follower.stdout.readline())
        assert (event["path"], sorted(event)) == (name, ["event", "id", "path", "size", "time"])
        wait_for(lambda: fs.status()["followers"] == 1)
        fs.restart()
    fs.unmount()
    assert (follower.stdout.read(), follower.wait()) == (b"", 0)


def test_a_command_asks_the_next_server(fs):
    fs.mount({STRATEGY: str(plug_in(fs))}, clock=NOON).follow_events()
    (fs.base / "hold").touch()
    fs.put("slow")
    server = fs.server_pid
    clock = fs.spawn("settlefs", "clock", fs.path, "2026-03-12T13:00:00Z")
    wait_for(lambda: "poll" in proc(clock.pid, "wchan") and fs.status())
    for _ in range(3):  # each finds the watcher judging this file, which is not to blame
        fs.kill_server()
    (fs.base / "hold").unlink()
    assert clock.wait() == 0 and fs.server_pid != server
    assert (fs.status()["time"][:19], fs.state("slow")) == ("2026-03-12T13:00:00", "COMPLETED")


def test_the_watcher_passes_over_a_file_that_crashes_the_plug_in(fs):
    follower = fs.mount({STRATEGY: str(plug_in(fs))}).follow_events()
    fs.put("../bad").rename(fs.source / "bad")
    wait_for(lambda: fs.status()["restarts"] == 2)
    fs.put("good")
    assert json.loads(follower.stdout.readline())["path"] == "good"
    assert fs.status()["restarts"] == 2
    fs.daemon.send_signal(signal.SIGHUP)  # the command would ask again if the crash came first
    wait_for(lambda: fs.status()["restarts"] == 4)
    append(fs.source / "bad", b"long enough to be sound\n")
    assert json.loads(follower.stdout.readline())["path"] == "bad"


def test_a_command_holds_no_descriptor_and_ends_with_its_server(fs):
    fs.put("a")
    fs.mount({"on.completed": ["sh", "-c", "exec sleep 100"]}).restart()
    fs.read("a")
    tasks = Path(f"/proc/{fs.server_pid}/task")
    child = wait_for(lambda: "".join(p.read_text() for p in tasks.glob("*/children")).strip())
    wait_for(lambda: proc(child, "comm") == "sleep\n" and "sleep" in proc(child, "wchan"))
    assert sorted(os.listdir(f"/proc/{child}/fd")) == ["0", "1", "2"]
    ended = os.pidfd_open(int(child))
    fs.kill_server()
    assert select.select([ended], [], [], 30)[0]
    os.close(ended)
