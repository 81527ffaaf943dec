"""What `runner = "dask"` needs, checked before anything slow is imported."""

from importlib.util import find_spec

from ragmeter.errors import missing_extra
from ragmeter.profile import Profile
from ragmeter.run.services import require_listening


def require_cluster(profile: Profile) -> None:
    if profile.runner != "dask":
        return
    if not find_spec("prefect_dask"):
        raise missing_extra("dask", '`runner = "dask"`')
    require_listening(profile.scheduler, "the Dask scheduler", "`scheduler`")
