import shutil

import pytest
from compatibility.project import ENVIRONMENT, open_project


@pytest.fixture
def project(release, ragmeter, tmp_path, monkeypatch):
    """A fresh copy of the release's project, as the working directory. Its home is the test's own."""
    shutil.unpack_archive(release / "project.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with open_project(tmp_path, ragmeter) as opened:
        yield opened
