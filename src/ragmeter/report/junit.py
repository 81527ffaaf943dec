"""JUnit XML, which CI systems show as tests: one for each row and threshold, and one for a gate's verdict."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ragmeter.evaluation.thresholds import check_thresholds
from ragmeter.models.comparisons import Comparison
from ragmeter.models.rows import Row
from ragmeter.models.runs import Run
from ragmeter.report.wording import coverage_sentence
from ragmeter.utils.files import write_whole
from ragmeter.utils.text import printable, shorten

_TAGS = {"met": None, "missed": "failure", "error": "error", "skipped": "skipped"}
# Inconclusive is not a pass, and says nothing against the change.
_VERDICT_TAGS = {"ship": None, "shelve": "failure", "inconclusive": "error"}
_NOT_IN_XML = re.compile("[\ufffe\uffff]")


def write_junit(
    path: Path, run: Run, rows: Sequence[Row], thresholds: Mapping[str, float], comparison: Comparison | None = None
) -> None:
    suite = Element("testsuite", name=_text(f"ragmeter: {run.profile}"), id=run.run_id)

    def add(group: str, name: str, tag: str | None, message: str, details: str = "") -> None:
        case = SubElement(suite, "testcase", classname=_text(f"{run.profile}.{group}"), name=_text(name))
        if tag:
            SubElement(case, tag, message=_text(message)).text = _text(details)

    if run.summary:
        add("run", "coverage", None if run.summary.covered else "error", coverage_sentence(run.summary))
    if comparison:
        tag = _VERDICT_TAGS[comparison.verdict] if run.summary and run.summary.coverage else "error"
        add("gate", f"{comparison.primary} against the baseline", tag, f"{comparison.verdict}: {comparison.reason}")
    for check in check_thresholds(rows, thresholds, run.provenance.metrics):
        row = check.row
        name = f"{row.case.id}{f' (repeat {row.repeat})' if row.repeat else ''}: {shorten(row.case.user_input, 80)}"
        add(check.metric, name, _TAGS[check.outcome], check.headline(), check.explanation())

    root = Element("testsuites")
    root.append(suite)
    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    for element in (root, suite):
        element.attrib.update({name: str(len(suite.findall(found))) for name, found in counted.items()})
    indent(root)
    write_whole(path, tostring(root, encoding="utf-8", xml_declaration=True))


def _text(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", printable(text))
