"""Stores labels and calibrations."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from ragmeter.errors import CannotMeasure
from ragmeter.models.calibration import Calibration, Labeller, Labels, Mark
from ragmeter.store.database import Database, select
from ragmeter.store.spool import Change
from ragmeter.store.store import Store
from ragmeter.utils.files import write_whole


def label_change(run_id: str, metric: str, labeller: Labeller, marks: Mapping[int, Mark | None]) -> Change:
    """`marks` are by row position. None takes a label back."""
    key = {"run_id": run_id, "metric": metric, "labeller": labeller}
    now = datetime.now(UTC)
    records = [key | {"position": at, "verdict": mark, "labelled_at": now} for at, mark in marks.items() if mark]
    return Change("labels", records, key | {"position": list(marks)})


def read_labels(db: Database, run_id: str) -> Labels:
    labels: Labels = defaultdict(dict)
    for label in select(db, "SELECT * FROM stored.labels WHERE run_id = ? ORDER BY metric, position", run_id):
        labels[label["metric"], label["labeller"]][label["position"]] = label["verdict"]
    return dict(labels)


def save_calibration(store: Store, calibration: Calibration) -> None:
    """The newest also goes to a file, which every run can read without waiting for the database."""
    store.write([Change("calibrations", [calibration.model_dump(mode="json")])])
    write_whole(_newest(store, calibration.judge_key, calibration.labeller), calibration.model_dump_json().encode())


def newest_calibration(store: Store, judge_key: str) -> Calibration | None:
    """One against people outranks one against a model."""
    for path in (_newest(store, judge_key, "person"), _newest(store, judge_key, "model")):
        try:
            return Calibration.model_validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError):
            raise CannotMeasure(f"{path} cannot be read. Run `ragmeter calibrate` again.") from None
    return None


def _newest(store: Store, judge_key: str, labeller: Labeller) -> Path:
    return store.home / "judges" / f"calibration-{judge_key}-{labeller}.json"
