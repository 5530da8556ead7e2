"""scripts/check-layers, on small projects that break each of its rules."""

import sys

import pytest
from harness import PROJECT, run


def calling(name, other):
    return f"void {other}(void); void {name}(void) {{ {other}(); }}"


@pytest.mark.parametrize(
    "files, complaint",
    [
        ({"os/a.c": calling("a", "b"), "util/b.c": calling("b", "sync")}, ""),
        ({"os/a.c": calling("a", "b"), "os/b.c": calling("b", "a")}, "circle: os/a.c -> os/b.c"),
        ({"util/a.c": calling("a", "b"), "os/b.c": calling("b", "sync")}, "upward: util/a.c"),
        ({"util/a.h": '#include "os/b.h"', "os/b.h": ""}, "upward: util/a.h"),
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
