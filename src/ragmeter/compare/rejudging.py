"""How a profile would measure now, and measuring a stored run's answers again in that way."""

from datetime import timedelta

from ragmeter.dataset.cases import Dataset
from ragmeter.profile import Profile
from ragmeter.run.plan import Plan, plan_run
from ragmeter.run.provenance import describe
from ragmeter.run.records import Options, Provenance, Run
from ragmeter.store.rows import read_rows
from ragmeter.store.store import Store


def planned_provenance(plan: Plan, store: Store) -> Provenance:
    """What a run of this plan would record. Nothing is called or loaded."""
    from ragmeter.judge.canary import current_epoch
    from ragmeter.judge.panel import open_panel

    profile = plan.profile
    panel = open_panel(profile.judge, profile.embeddings, cache=None, epoch=current_epoch(store.home, profile.judge))
    return describe(plan, panel.identity, {}, None)


def rejudge(run: Run, profile: Profile, store: Store, metrics: tuple[str, ...] = ()) -> Run:
    """Scores a run's stored answers as the profile says, and stores that as a new run."""
    from ragmeter.run.session import Session

    with store.reading() as db:
        rows = read_rows(db, run.run_id)
    cases = tuple(row.case.model_copy(update={"recorded": row.answer}) for row in rows)
    notes = (f"These are the answers of run {run.run_id}, judged again.",)
    dataset = Dataset(run.provenance.dataset, cases, tuple(range(1, len(cases) + 1)), {}, notes)
    was = run.provenance.options
    options = Options(metrics=metrics, index_version=was.index_version, index_facts=was.index_facts)
    plan = plan_run(profile.model_copy(update={"sut": None}), options, dataset)
    session = Session(plan, store, kind="score")
    # It is dated by its answers. Otherwise an old baseline would become `latest`, and be taken for the candidate.
    session.run = session.run.model_copy(update={"started_at": run.started_at + timedelta(microseconds=1)})
    with session:
        return session.evaluate()
