"""Times `compare` on 10,000 pairs, and `drift` on two years of nightly runs of 300 questions, as whole commands.

python benchmarks/decisions.py
"""

import csv
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import numpy as np

from ragmeter.config.profile import Profile
from ragmeter.dataset.results import read_results
from ragmeter.evaluation.importing import Importer
from ragmeter.metrics.catalog import DEFAULT_METRICS
from ragmeter.store.database import connect
from ragmeter.store.runs import run_changes
from ragmeter.store.spool import Change
from ragmeter.store.store import Store

METRICS = ("overall", *DEFAULT_METRICS, "context_relevance", "context_utilization")
PAIRS, NIGHTS, QUESTIONS, BAD_NIGHTS = 10_000, 730, 300, 5
TARGET = 5.0  # seconds


def write_results(path, questions, gain):
    noise = np.random.default_rng(round(gain * 100)).normal(gain, 0.1, (questions, len(METRICS)))
    scores = np.clip(np.random.default_rng(99).uniform(0.4, 0.7, noise.shape) + noise, 0, 1)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "user_input", "reference", "category", *METRICS])
        for number, row in enumerate(scores):
            table.writerow([f"q{number}", f"What about item {number}?", f"It is {number}.", f"c{number % 10}", *row])
    return path


def store_nights(store, folder):
    """One imported run, copied to each night with fresh noise. The last nights are 0.05 worse."""
    first = Importer(store, Profile(name="nightly")).results(
        read_results(write_results(folder / "n.csv", QUESTIONS, 0))
    )
    runs = [
        first.model_copy(
            update={"run_id": f"night-{night}", "monitored": True, "started_at": first.started_at + timedelta(night)}
        )
        for night in range(NIGHTS)
    ]
    store.write([Change("runs", [run_changes(run)[0].records[0] for run in runs])])
    store.load()
    noise = "hash(night, position, metric) % 1000 / 5000 - 0.1"
    value = f"greatest(0, least(1, value + {noise} - if(night >= {NIGHTS - BAD_NIGHTS}, 0.05, 0)))"
    with closing(connect(store.path)) as db:
        for table, more in (("answers", ""), ("scores", f", {value} AS value")):
            db.execute(
                f"INSERT INTO stored.{table} SELECT own.* REPLACE ('night-' || night AS run_id{more}) "
                f"FROM range({NIGHTS}) AS nights(night), stored.{table} AS own WHERE run_id = ? ORDER BY night",
                [first.run_id],
            )


def timed(name, home, arguments, is_right):
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "ragmeter.cli", *map(str, arguments), "--json"]
    ran = subprocess.run(command, env=os.environ | {"RAGMETER_HOME": str(home)}, capture_output=True, check=False)
    wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    if not (ran.stdout and is_right(json.loads(ran.stdout))):
        sys.exit(f"{name} gave a wrong result.\n{ran.stderr.decode()}")
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(
        f"| {name} | {wall:.1f} s | {cpu:.1f} s | under {TARGET:g} s{'' if wall < TARGET else ', missed'} |", flush=True
    )
    return wall < TARGET


def ships(found):
    return found["verdict"] == "ship" and all(found["metrics"][name]["n"] == PAIRS for name in METRICS)


def dates_the_drop(found):
    return found["alarm"] and found["since"]["number"] == NIGHTS - BAD_NIGHTS + 1


def main():
    print("| Command, on 8 metrics and 10 categories | Wall | CPU | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        store = Store(folder / "home")
        files = [write_results(folder / f"{gain}.csv", PAIRS, gain) for gain in (0, 0.06)]
        runs = [Importer(store, Profile()).results(read_results(file)).run_id for file in files]
        store_nights(store, folder)
        (profile := folder / "nightly.toml").touch()
        met = [
            timed("compare, two files of 10,000 rows", store.home, ["compare", *files], ships),
            timed("compare, two stored runs of 10,000 rows", store.home, ["compare", *runs], ships),
            timed(
                "drift, 730 stored runs of 300 questions", store.home, ["drift", "--profile", profile], dates_the_drop
            ),
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
