import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LINKED = ["flows", "tasks", "profiles"]
FOLDERS = {"src/ragmeter": "ragmeter"} | {name: f"ragmeter/{name}" for name in LINKED}


def files(folder):
    return [path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts]


@pytest.mark.parametrize("links", [True, False], ids=["with symbolic links", "as git checks out on Windows"])
def test_the_wheel_holds_every_file_under_the_one_name(tmp_path, links):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    for name in () if links else LINKED:
        (tmp_path / "src/ragmeter" / name).unlink()
        (tmp_path / "src/ragmeter" / name).write_text(f"../../{name}")
    build = [sys.executable, "-P", "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path / "dist", tmp_path]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == {
        f"{installed}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, installed in FOLDERS.items()
        for path in files(folder)
    }
