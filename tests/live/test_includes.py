import runpy
import shutil
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
violations = runpy.run_path(REPOSITORY / "scripts/check_includes.py")["violations"]


def test_an_include_against_the_pipeline_is_found(tmp_path):
    includes = {
        "compiler/ir/a.h": [],
        "compiler/ops/b.h": ["compiler/ir/a.h", "compiler/emit/c.h", "../emit/c.h"],
        "compiler/emit/c.h": ["compiler/ir/a.h", "compiler/ops/b.h", "generated.h"],
        "device/scalar/d.h": ["../e.h", "compiler/ir/a.h"],
        "device/e.h": [],
    }
    for name, headers in includes.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("".join(f'#include "{header}"\n' for header in headers))
    shutil.copytree(REPOSITORY / "docs", tmp_path / "docs")
    assert list(violations(tmp_path)) == [
        "compiler/ops/b.h may not include compiler/emit/c.h",
        "compiler/ops/b.h may not include ../emit/c.h",
        "device/scalar/d.h may not include compiler/ir/a.h",
    ]
