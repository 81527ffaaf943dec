"""Shows a run's worst rows on its page."""

from ragmeter.report.markdown import worst_rows_markdown
from ragmeter.tasks.artifacts import publish_markdown
from ragmeter.tasks.handles import RunHandle, stage


@stage("worst-rows")
def show_worst_rows(run: RunHandle) -> None:
    session = run.session
    with session.store.reading() as db:
        markdown = worst_rows_markdown(db, session.run)
    publish_markdown("worst-rows", session.run, markdown)
