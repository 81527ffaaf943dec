import json
import re

import pytest

from ragmeter.cli.init import init
from ragmeter.config.profile import load_profile
from ragmeter.dataset.cases import scan_dataset
from ragmeter.errors import InputError
from ragmeter.sut.settings import Paths, SutSettings, preset_names, read_preset


def test_the_profile_and_its_sample_are_ready_to_score(tmp_path, capsys):
    init(tmp_path / "new" / "my evals")
    profile = load_profile(tmp_path / "new" / "my evals" / "ragmeter.toml")
    dataset, problems = scan_dataset(profile.dataset)
    assert (profile.sut, problems) == (None, [])
    assert [case.answerable for case in dataset.cases] == [True] * 5 + [False]
    assert {len(case.recorded.retrieved_contexts) for case in dataset.cases} == {2}
    said = capsys.readouterr().out
    assert "model-written" in said
    assert f"ragmeter run --profile '{tmp_path}/new/my evals/ragmeter.toml'" in said


def test_the_commented_keys_are_real_and_show_the_default_paths(tmp_path):
    init(tmp_path)
    path = tmp_path / "ragmeter.toml"
    path.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", path.read_text()))
    profile = load_profile(path)
    assert (profile.sut.model, profile.sut.paths, profile.judge.kind) == ("my-rag", Paths(), "openai")


@pytest.mark.parametrize("preset", preset_names())
def test_a_preset_fills_in_the_system(tmp_path, preset):
    init(tmp_path, preset=preset)
    assert load_profile(tmp_path / "ragmeter.toml").sut == SutSettings(preset=preset, **read_preset(preset)["example"])


def test_an_unknown_preset_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="Did you mean `dify`"):
        init(tmp_path / "evals", preset="diffy")
    assert not (tmp_path / "evals").exists()


def test_a_profile_is_never_overwritten(tmp_path):
    (tmp_path / "ragmeter.toml").write_text("mine")
    with pytest.raises(InputError, match="already there"):
        init(tmp_path)
    assert (tmp_path / "ragmeter.toml").read_text() == "mine"
    assert not (tmp_path / "golden.csv").exists()


def test_a_golden_set_is_kept_and_used(tmp_path, capsys):
    profile, golden_set = tmp_path / "ragmeter.toml", tmp_path / "golden.csv"
    golden_set.write_text("mine")
    init(tmp_path, as_json=True)
    assert golden_set.read_text() == "mine"
    printed = json.loads(capsys.readouterr().out)
    assert printed == {"profile": str(profile), "dataset": str(golden_set), "written": [str(profile)]}


def test_a_file_in_place_of_the_folder_gets_a_clear_error(tmp_path):
    (tmp_path / "evals").write_text("mine")
    with pytest.raises(InputError, match="Name a folder"):
        init(tmp_path / "evals")
