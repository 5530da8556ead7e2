"""Plug-ins, built outside the tree against the installed header."""

import pytest
from harness import BUILD, EXAMPLES, STRATEGY, append, is_mounted, run, wait_for


@pytest.fixture
def build(fs):
    root = fs.base / "installed"
    run(
        "make", "-C", BUILD, "install-pkgincludeHEADERS", "install-pkgconfigDATA", f"DESTDIR={root}"
    )
    (description,) = root.rglob("settlefs.pc")
    env = {"PKG_CONFIG_PATH": description.parent, "PKG_CONFIG_SYSROOT_DIR": root}
    flags = run("pkg-config", "--cflags", "settlefs", env=env).stdout.split()
    assert str(root) in flags[0]

    def build(source):
        (fs.base / "plugin.c").write_text(source)
        run("cc", "-shared", "-fPIC", *flags, "plugin.c", "-o", "plugin.so", cwd=fs.base)
        return {STRATEGY: "./plugin.so"}

    return build


EXAMPLE = (EXAMPLES / "plugin/csv_trailer.c").read_text()
HEADER = "#include <settlefs/strategy.h>\n"
JUDGE = "static void judge(void *i, const struct settlefs_file *f, struct settlefs_verdict *v)"


def test_the_example_waits_for_a_whole_trailer(fs, build):
    path = fs.put("a.csv", b"id,name\n" + b"1,x\n" * 5000)
    fs.mount({**build(EXAMPLE), "completion.plugin.trailer": "END,"})
    states = []
    for more in (b"2,END,\n", b"END,50", b"01\r\n", b"3,more\n"):
        append(path, more)
        states.append(fs.state("a.csv"))
    assert states == ["PENDING", "PENDING", "COMPLETED", "PENDING"]
    assert (fs.attribute("a.csv", "strategy"), fs.offset("a.csv")) == ("csv_trailer", 0)


def test_unmounting_does_not_wait_for_a_scan_of_the_whole_source(fs, build):
    for number in range(1000):
        fs.put(f"{number % 10}/{number}.log")
    source = f"""#include <unistd.h>\n{HEADER}{JUDGE} {{ write(2, "judged\\n", 7); usleep(20000); }}
        SETTLEFS_STRATEGY(.name = "slow", .should_complete = judge);"""
    fs.mount({**build(source), "on.completed": ["true"]})
    wait_for(lambda: "judged" in fs.log)
    fs.unmount()
    assert fs.log.count("judged") < 1000


def test_a_plug_in_may_answer_should_read(fs, build):
    fs.put("a.log")
    source = f"""{HEADER}{JUDGE} {{ v->state = 77; }}
        static bool never(void *i, const struct settlefs_file *f) {{ return false; }}
        SETTLEFS_STRATEGY(.name = "odd", .should_complete = judge, .should_attempt_read = never);"""
    fs.mount(build(source))
    assert (fs.attribute("a.log", "should_read"), fs.state("a.log")) == ("false", "INVALID")


@pytest.mark.parametrize(
    "source, settings, cause",
    [
        (EXAMPLE, {"completion.plugin.trailer": ""}, "give the text that a trailer starts with"),
        (EXAMPLE, {STRATEGY: "./absent.so"}, "absent.so: No such file"),
        ("int unrelated;", {}, "not a settlefs plug-in"),
        (HEADER + "const struct settlefs_strategy settlefs_plugin = {64, 99};", {}, "version 99"),
    ],
    ids=["fails to configure", "missing", "no plug-in", "newer"],
)
def test_an_unusable_plug_in_stops_the_mount(fs, build, source, settings, cause):
    assert cause in run(*fs.command_line({**build(source), **settings}), status=2).stderr
    assert not is_mounted(fs.path)
