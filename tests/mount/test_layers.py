"""scripts/check-layers, on small projects that break each of its rules."""

import sys

import pytest
from harness import PROJECT, run


def calling(name, other):
    return f"void {other}(void); void {name}(void) {{ {other}(); }}"


@pytest.mark.parametrize(
    "files, complaint",
    [
        ({"state/a.c": calling("a", "b"), "base/b.c": calling("b", "sync")}, ""),
        (
            {"state/a.c": calling("a", "b"), "state/b.c": calling("b", "a")},
            "circle: state/a.c -> state/b.c",
        ),
        ({"base/a.c": calling("a", "b"), "state/b.c": calling("b", "sync")}, "upward: base/a.c"),
        ({"base/a.h": '#include "state/b.h"', "state/b.h": ""}, "upward: base/a.h"),
        ({"sink/a.h": '#include "ship/delivery/b.h"', "ship/delivery/b.h": ""}, ""),
        ({"sink/route/a.h": '#include "ship/b.h"', "ship/b.h": ""}, "upward: sink/route/a.h"),
        ({"base/a.h": '#include "base/os/b.h"', "base/os/b.h": ""}, "upward: base/a.h"),
        ({"mount/fuse/a.h": "#include <fuse_lowlevel.h>"}, ""),
        ({"sink/a.h": "#include <fuse_lowlevel.h>"}, "sink/a.h knows FUSE"),
        ({"other/a.h": ""}, "other/ has no place"),
    ],
)
def test_check_layers(tmp_path, files, complaint):
    for name, text in files.items():
        path = tmp_path / "src" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if path.suffix == ".c":
            run("cc", "-c", path, "-o", path.with_suffix(".o"))
    script = PROJECT / "scripts/check-layers"
    result = run(sys.executable, script, tmp_path, tmp_path / "src", status=int(bool(complaint)))
    assert complaint in result.stderr
