"""Makes pytest count a test that could not be measured as an error, and not as a failure."""

from collections.abc import Generator

import pytest

from ragmeter.errors import CannotMeasure


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and call.excinfo and isinstance(call.excinfo.value, CannotMeasure):
        report.when = "setup"  # the phase is all that tells an error from a failure, on screen and in JUnit XML
    return report
