"""Times ragmeter and ragas, each as a whole process, against one loopback judge.

python benchmarks/peers.py                        both, on 1,000 rows
python benchmarks/peers.py --rows 10000 --alone   ragmeter alone
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import venv
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))

from doubles.judge import Asked, JudgeServer, sentences  # noqa: E402
from doubles.rows import peer_rows  # noqa: E402

LATENCY, CONCURRENCY, CALLS_A_ROW = 0.2, 16, 7
RAGAS = ["ragas==0.4.3", "langchain-community==0.4.1"]


def reply_to_ragas(prompt):
    """A valid reply of the usual size, by the schema that the prompt names."""
    given = json.loads(prompt.rpartition("\ninput: ")[2].rpartition("\nOutput:")[0])

    def explained(statements, **verdict):
        return [{"statement": statement, "reason": "It is supported.", **verdict} for statement in statements]

    if "StatementGeneratorOutput" in prompt:
        return {"statements": sentences(given["answer"])}
    if "NLIStatementOutput" in prompt:
        return {"statements": explained(given["statements"], verdict=1)}
    if "ClassificationWithReason" in prompt:
        return {"TP": explained(given["answer"][:2]), "FP": explained(given["answer"][2:]), "FN": []}
    if "ContextRecallOutput" in prompt:
        return {"classifications": explained(sentences(given["answer"]), attributed=1)}
    if "ContextPrecisionOutput" in prompt:
        return {"reason": "It is useful.", "verdict": 1}
    return {"question": sentences(given["response"])[0], "noncommittal": 0}


class SharedJudge(JudgeServer):
    """Answers both tools, and serves at most CONCURRENCY requests at once, embeddings included."""

    def __init__(self):
        super().__init__(latency=LATENCY, fault=self._answer, keep_requests=False)
        self.characters = []
        self._slots = threading.Semaphore(CONCURRENCY)

    def respond(self, request):
        with self._slots:
            return super().respond(request)

    def _read(self, route, request):
        body = request.json
        if "messages" in body and not body["messages"][-1]["content"].startswith("{"):
            return Asked("ragas", body, {}, request.headers)
        return super()._read(route, request)

    def _answer(self, asked):
        if asked.primitive != "embeddings":
            self.characters.append(asked.characters + len(json.dumps(asked.body.get("response_format", ""))))
        return reply_to_ragas(asked.body["messages"][-1]["content"]) if asked.primitive == "ragas" else None


def ragmeter_command(folder, url):
    endpoint = f'base_url = "{url}"\nmodel = "loopback"\n'
    profile = f'dataset = "rows.jsonl"\n[judge]\n{endpoint}concurrency = {CONCURRENCY}\n[embeddings]\n{endpoint}'
    (folder / "profile.toml").write_text(profile)
    return [sys.executable, "-m", "ragmeter.cli", "run", "--profile", "profile.toml"]


def ragas_python(environment):
    python = environment / "bin" / "python"
    if not python.exists():
        venv.create(environment, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *RAGAS], check=True)
    return python


def measure(name, command_for, rows):
    with tempfile.TemporaryDirectory() as scratch, SharedJudge() as judge:
        folder = Path(scratch)
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in peer_rows(rows)))
        settings = {"RAGMETER_HOME": str(folder / "home"), "RAGAS_DO_NOT_TRACK": "true", "DO_NOT_TRACK": "1"}
        environment = {key: value for key, value in os.environ.items() if key != "PREFECT_API_URL"} | settings
        started, memory, cpu = time.perf_counter(), 0, 0
        process = psutil.Popen(command_for(folder, judge.base_url), cwd=folder, env=environment, stdout=sys.stderr)
        while process.poll() is None:
            memory, cpu = max(memory, process.memory_info().rss), sum(process.cpu_times()[:2])
            time.sleep(0.05)
        seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit(f"{name} exited with {process.returncode}, so it has no figure.")
    print(
        f"{name}: {seconds:.1f} s for {rows:,} rows, {1000 * seconds / rows:.1f} ms a row, {cpu:.0f} s of CPU, "
        f"{memory / 1e6:.0f} MB at most. A row: {judge.chat_calls / rows:.2f} chat calls, "
        f"{judge.counts['embeddings'] / rows:.2f} embedding calls, {sum(judge.characters) / rows:,.0f} characters.",
        flush=True,
    )
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--alone", action="store_true", help="leave ragas out")
    parser.add_argument("--ragas-env", type=Path, default=HERE.parent / "build/ragas", help="made if it is not there")
    arguments = parser.parse_args()

    ours = measure("ragmeter", ragmeter_command, arguments.rows)
    floor = CALLS_A_ROW * arguments.rows * LATENCY / CONCURRENCY
    print(f"That is {ours / floor:.2f} of the floor of {floor:.1f} s. The target from 1,000 rows is 1.25.", flush=True)
    if not arguments.alone:
        command = [ragas_python(arguments.ragas_env.absolute()), HERE / "peers_ragas.py"]
        theirs = measure("ragas", lambda _, url: [*command, url, str(CONCURRENCY)], arguments.rows)
        print(f"Ragmeter takes {ours / theirs:.2f} of ragas's time. The target is 0.5.")


if __name__ == "__main__":
    main()
