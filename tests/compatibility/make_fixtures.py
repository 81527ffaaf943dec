"""Makes a release's fixtures, in a new folder beside this file. Never rewrite those of an earlier release.

    pip install --no-deps --target SITE CHECKOUT_OF_THE_RELEASE
    PYTHONPATH=SITE:tests python tests/compatibility/make_fixtures.py COMMIT

project.zip   A user's folder as the release left it: profiles, questions, a home and exported baselines. Its
              expected.json has what the release showed of them. The labels are model-labelled.
surface.json  The release's commands, flags, JSON fields, exit codes, profile keys, views, Python names and flows.
"""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import threading
import zipfile
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import duckdb
from compatibility import surface
from compatibility.project import ANSWERED, ENVIRONMENT, NIGHTS, ROWS, open_project

import ragmeter
from doubles.shop import golden
from prefect_servers import real_prefect_server

HERE = Path(__file__).resolve().parent
FOLDER = Path("/tmp/ragmeter-release")  # runs record their paths, so this one must say nothing of the machine
SHOWN = ("runs", "show base", "show spooled", "drift --profile bot.toml", "compare base spooled", "calibrate base")


def command(*arguments):
    from ragmeter.cli.main import main

    sys.argv, code = ["ragmeter", *arguments], 0
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        try:
            main()
        except SystemExit as ended:
            code = int(ended.code or 0)
    text = out.getvalue()
    print(code, *arguments, err.getvalue() if code in (2, 4) else "", flush=True)
    return SimpleNamespace(code=code, out=text, json=text and json.loads(text))


def start(line):
    return subprocess.Popen([sys.executable, "-P", "-m", "ragmeter.cli", *line.split()], stdout=subprocess.DEVNULL)


@contextmanager
def project_from(archive=None):
    FOLDER.mkdir()
    try:
        if archive:
            shutil.unpack_archive(archive, FOLDER)
        with chdir(FOLDER), open_project(FOLDER, command) as project:
            yield project
    finally:
        shutil.rmtree(FOLDER)


def write_inputs():
    shutil.copytree(HERE / "inputs", FOLDER, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    cases = golden(ROWS)
    answers = [
        case | {"response": response, "retrieved_contexts": [case["reference"]]}
        for case, response in zip(cases, (cases[0]["reference"], "Delivery takes a week."), strict=False)
    ]
    bot = Path("bot.toml").read_text()
    for name, text in {
        "golden.jsonl": "".join(json.dumps(case) + "\n" for case in cases),
        "golden.json": json.dumps({"cases": cases}),
        "answers.jsonl": "".join(json.dumps(answer) + "\n" for answer in answers),
        "documents/item-0.md": "The item 0 costs 100 euros today. The item 0 weighs 2 kg.",
        "released.toml": f'{bot}\n[schedule]\ncron = ""\n',
        "strict.toml": f"{bot}\n[thresholds]\ncontext_recall = 1\n",
        "traced.toml": f'name = "bot"\n{bot}\n[langfuse]\nbase_url = "http://127.0.0.1:28418"\n',
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def fill_home(project):
    def run(line, codes=(0,)):
        assert project.run(line).code in codes, line

    run("run --profile embedded.toml --label embedded-base")
    run("baseline embedded-base")
    run("export embedded-base --out embedded-baseline.csv")

    for night in range(NIGHTS):
        project.shop.misses = (1, night % ROWS) if night % 4 == 2 else (1,)
        run(f"run --profile bot.toml --monitor --label night-{night + 1}")
    project.shop.misses = (1,)
    run("run --profile bot.toml --label base")
    run("baseline base")
    run("export base --out baseline.csv")
    run("export base --out baseline.jsonl")
    run("gate --profile bot.toml --label gated")

    run("label base --by-model --out labels.csv")
    with Path("labels.csv").open(encoding="utf-8-sig", newline="") as file:
        keys = [row["key"] for row in csv.DictReader(file)]
    verdicts = (f"{key},{'no' if place < 2 else 'yes'}\n" for place, key in enumerate(keys))
    Path("labels.csv").write_text("key,verdict\n" + "".join(verdicts))
    run("label base --by-model --read labels.csv")
    run("calibrate base", codes=(3,))

    kill_a_run(project)
    # While another program holds the database, results wait in the spool.
    with duckdb.connect("home/results.duckdb", read_only=True):
        project.shop.misses = (1, 2, 3)
        assert start("run --profile bot.toml --label spooled").wait() == 0
    assert list(FOLDER.glob("home/spool/*.json"))


def kill_a_run(project):
    """Its answers are misses, so that they can be told from those given after a resume."""
    project.shop.misses = range(ROWS)
    asked, reached, killed = len(project.sut.questions), threading.Event(), threading.Event()

    def answer(question):
        if len(project.sut.questions) > asked + ANSWERED:
            reached.set()
            killed.wait()
        return project.shop.answers(question)

    project.sut.answers = answer
    process = start("run --profile bot.toml --label killed")
    try:
        assert reached.wait(120)
        threading.Event().wait(1)  # for the last answer to reach the journal
    finally:
        process.kill()
        process.wait()
        killed.set()
    project.sut.answers = project.shop.answers


def pack(archive):
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as packed:
        for path in sorted(FOLDER.rglob("*")):
            # Reports are large, and ragmeter never reads them.
            if path.is_file() and path.parent.name != "reports":
                packed.write(path, path.relative_to(FOLDER))


def describe(archive, api_url):
    def fresh(function, *arguments):
        with project_from(archive) as project:
            return function(project, *arguments)

    return {
        "commands": surface.commands(),
        "outputs": {line: fresh(surface.output, line) for line in (*surface.LINES, *surface.WORSE)},
        "profile_keys": fresh(surface.profile_keys),
        "profile_defaults": fresh(surface.profile_defaults),
        "views": fresh(surface.views),
        "python_names": surface.python_names(),
        "result_attributes": fresh(surface.result_attributes),
        "flows": surface.flows(),
        "states": {event: fresh(surface.state, api_url, event) for event in surface.FLOW_RUNS},
        **fresh(surface.served, api_url),
    }


def expected(project):
    rows = {view: surface.view_rows(project, view, columns) for view, columns in surface.views(project).items()}
    return {"rows": rows, "shown": {line: project.run(line).json for line in SHOWN}}


def make(out):
    assert not Path(ragmeter.__file__).is_relative_to(HERE.parent.parent), "Put the release first in PYTHONPATH."
    out.mkdir()
    archive = out / "project.zip"
    os.environ["PYTHONPATH"] = str(Path(ragmeter.__file__).parent.parent)  # absolute, for commands in other folders
    with TemporaryDirectory() as prefect_home, real_prefect_server(Path(prefect_home)) as api_url:
        os.environ.update(ENVIRONMENT, PREFECT_API_URL=api_url, RAGMETER_HOME=str(FOLDER / "home"))
        with project_from() as project:
            write_inputs()
            fill_home(project)
            pack(archive)
            shown = json.dumps(expected(project))  # after packing, since reading loads the spool
        with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED, compresslevel=9) as packed:
            packed.writestr("expected.json", shown)
        (out / "surface.json").write_text(json.dumps(describe(archive, api_url), indent=1) + "\n")


if __name__ == "__main__":
    make(HERE / sys.argv[1])
