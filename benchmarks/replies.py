"""Checks the presets against recorded replies of RAG servers: python benchmarks/replies.py FOLDER

The folder holds one file for each reply, and an expected.json that says what each must yield.
Each reply is served on loopback, whole and then seven bytes at a time, and read by the real client.
"""

import argparse
import asyncio
import json
import sys
from contextlib import aclosing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from doubles.http import Reply, Server
from ragmeter.models.rows import Case
from ragmeter.sut.client import Sut
from ragmeter.sut.settings import SutSettings
from ragmeter.tracing.retrievals import read_span

PRESET_OF = {"azure-demo": "azure-search-demo", "hayhooks-run": "hayhooks"}


async def ask(path: Path, piece: int):
    content = path.read_bytes()
    name = path.stem.removesuffix("-error")
    pieces = [content[start : start + piece] for start in range(0, len(content), piece)]
    with Server(lambda request: Reply(stream=pieces)) as server:
        settings = SutSettings(preset=PRESET_OF.get(name, name), base_url=server.url, model="demo")
        async with aclosing(Sut(settings)) as sut:
            return await sut.ask(Case(id="1", user_input="When is the first boat?"))


def read(path: Path, piece: int) -> dict:
    if path.name.startswith("trace-"):
        found = read_span(json.loads(path.read_text(encoding="utf-8")))
        response, chunks, ids, query = None, found.chunks, found.ids, found.query
    else:
        answer = asyncio.run(ask(path, piece))
        if answer.error:
            return {"error": answer.error}
        response, chunks = answer.response, answer.retrieved_contexts
        ids, query = answer.retrieved_ids, answer.rephrased_query
    return {
        "answer": response,
        "chunks": None if chunks is None else list(chunks),
        "document_ids": None if ids is None else list(ids),
        "rewritten_queries": query and query.split("\n"),
    }


def agrees(found: dict, expected: dict) -> bool:
    if "error" in found or "error" in expected:
        return "error" in found and "error" in expected
    return all(value == expected[name] for name, value in found.items())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    expectations = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    right = 0
    for name, expected in expectations.items():
        readings = [read(folder / name, piece) for piece in (2**20, 7)]
        wrong = [found for found in readings if not agrees(found, expected)]
        right += not wrong
        print(f"{name:26}", f"WRONG: {wrong[0]}" if wrong else "right", readings[0].get("error", ""))
    print(f"{right} of {len(expectations)} replies yield what is expected")
    return int(right < len(expectations))


if __name__ == "__main__":
    sys.exit(main())
