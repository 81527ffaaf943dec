import ast
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
LAYERS = ["cli", "flows", "tasks"]
FOLDERS = {"src/ragmeter": "ragmeter"} | {name: f"ragmeter/{name}" for name in [*LAYERS, "profiles"]}


def files(folder):
    return [path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_wheel_holds_every_file_under_the_one_name(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    build = [sys.executable, "-P", "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path / "dist", tmp_path]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").iterdir())) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == {
        f"{installed}/{path.relative_to(ROOT / folder).as_posix()}"
        for folder, installed in FOLDERS.items()
        for path in files(folder)
    }


def test_imports_run_one_way():
    forbidden = {layer: [f"ragmeter.{above}." for above in LAYERS[:at]] for at, layer in enumerate(LAYERS)}
    forbidden["src/ragmeter"] = [*(f"ragmeter.{layer}." for layer in LAYERS), "prefect"]
    assert not [
        (path.relative_to(ROOT), name)
        for folder, prefixes in forbidden.items()
        for path in files(folder)
        if path.suffix == ".py"
        for name in imports(path)
        if f"{name}.".startswith(tuple(prefixes))
    ]
