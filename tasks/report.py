"""Leaves a run's report in the home."""

from ragmeter.errors import RagmeterError
from ragmeter.tasks.handles import RunHandle, stage


@stage("report")
def leave_report(run: RunHandle) -> str | None:
    """Returns the report's path. The results are stored by now, so no fault here may fail the run."""
    session = run.session
    path = session.store.home / "reports" / f"{run.run_id}.html"
    try:
        from ragmeter.report.data import read_report_data
        from ragmeter.report.page import write_report

        write_report(session.store, read_report_data(session.store, session.run), path, session.rows)
    except Exception as error:
        cause = error if isinstance(error, RagmeterError) else f"{type(error).__name__}: {error}."
        session.remarks.append(f"No report was written. {cause} `ragmeter report {run.run_id} --out F` tries again.")
        return None
    return str(path)
