"""Files that each released format version wrote keep opening. Add a folder for a new version; never rewrite one."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import munchausen
from munchausen.errors import InputError
from munchausen.offline import Dataset
from munchausen.storage import archive, directory, weights
from munchausen.storage.migrations import runs as migrations
from tests.helpers import ROOT, experiment, finish, train

each_version = pytest.mark.parametrize("folder", sorted((ROOT / "tests/formats").iterdir()), ids=lambda path: path.name)


@each_version
def test_exports_and_runs_give_the_recorded_q_values(folder):
    for name, recorded in json.loads((folder / "q_values.json").read_text()).items():
        observation = np.random.default_rng(0).random(recorded["shape"]) * recorded["scale"]
        observation = np.floor(observation) if recorded["scale"] > 1 else observation  # Pixels, or a state's number.
        np.testing.assert_allclose(munchausen.load(folder / name).q_values(observation), recorded["q"], 1e-4, 1e-5)
        assert len(munchausen.evaluate(folder / name, episodes=1).returns) == 1


@each_version
def test_a_run_continues_with_all_of_its_state(folder, tmp_path, capsys):
    run = shutil.copytree(folder / "run", tmp_path / "run")
    before = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    rows = munchausen.train(base_dir=run, gin_bindings="Runner.num_iterations = 3").metrics
    assert rows[:2] == before
    assert (rows[2]["steps"], rows[2]["updates"]) == (600, 140)
    output = capsys.readouterr().out
    assert "afresh" not in output
    assert "new episodes" not in output


@pytest.mark.parametrize("module", [archive, directory, weights])
def test_a_later_version_is_refused_by_name(module, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "FORMAT", 0)
    run = shutil.copytree(ROOT / "tests/formats/1/run", tmp_path / "run")
    with pytest.raises(InputError, match=r"has format 1.*Upgrade"):
        munchausen.load(run) if module is weights else munchausen.train(base_dir=run)


def test_the_command_that_started_a_run_continues_it_under_the_defaults_of_its_time(tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/1/run", tmp_path / "run")
    small = {"Mlp.hidden_sizes": (4,), "Hidden.sizes": (4,), "Categorical.num_atoms": 5}
    for iterations in (3, 4):
        assert (
            train("rainbow", "CartPole-v1", run, small, {"Runner.num_iterations": iterations}).metrics[-1]["epsilon"]
            == 0
        )
    assert "Agent.random_action_length = 1.0\n" in (run / "config.gin").read_text()
    assert len(munchausen.analysis.load_runs(ROOT / "tests/formats")) == 18


def test_a_shipped_file_that_is_added_to_an_earlier_runs_command_is_a_change(tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/1/run", tmp_path / "run")
    small = {"Mlp.hidden_sizes": (4,), "Hidden.sizes": (4,), "Categorical.num_atoms": 5, "Runner.num_iterations": 3}
    with pytest.raises(InputError, match=r"Agent\.target_update_period"):
        train("rainbow", "CartPole-v1", run, small, gin_files=[ROOT / "gin_configs/domains/grids.gin"])


@pytest.mark.costly
def test_offline_runs_exports_language_models_and_data_sets_keep_opening(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/formats/2/offline", tmp_path / "offline"))
    for name, action in json.loads(Path("actions.json").read_text()).items():
        np.testing.assert_allclose(munchausen.load(name).act([0.6, 0.8, 2.0]), action, 1e-4, 1e-5)
    before = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    rows = munchausen.train_offline(base_dir="run", gin_bindings="OfflineRunner.num_iterations = 3").metrics
    assert (rows[:2], rows[2]["updates"]) == (before, 6)


@pytest.mark.parametrize("agent", ["bc", "td3_bc", "cql", "brac", "awr"])
def test_a_baseline_continues_with_the_losses_that_its_own_release_went_on_to(agent, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/formats/2/offline", tmp_path / "offline"))
    expected = json.loads(Path("baselines/next_losses.json").read_text())[agent]
    run = munchausen.train_offline(base_dir=f"baselines/{agent}", gin_bindings="OfflineRunner.num_iterations = 3")
    assert {name: run.metrics[2][name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_a_data_set_of_version_2_keeps_opening():
    episodes = Dataset(ROOT / "tests/formats/3/data").open()
    assert (episodes.lengths.sum(), episodes.origin.environment.id) == (40, "CartPole-v1")
    assert episodes.returns().sum() == 40


def test_an_earlier_run_goes_on_without_the_masks_and_with_the_action_bounds_that_it_began_with():
    folder = ROOT / "tests/formats"
    for version, uses_masks in (("1", False), ("2", True), ("3", True)):  # Only the second was trained under masks.
        run = folder / version / "run"
        continued = migrations.with_masks_as_trained(experiment("dqn", "Taxi-v4"), run, directory.read_manifest(run))
        assert continued.environment.action_mask == uses_masks
    assert not weights.Weights.read(folder / "1/run").description["environment"]["fields"]["action_mask"]
    run = folder / "2/offline/run"
    bounds = migrations.action_bounds_as_trained(run, directory.read_manifest(run))
    assert bounds.high == munchausen.load(run).actor.spec.continuous.high


def test_stored_agents_open_in_a_process_that_has_imported_only_the_analysis():
    code = "import sys, munchausen.analysis; from munchausen.storage.weights import Weights; import pathlib; "
    code += "print(type(Weights.read(pathlib.Path(sys.argv[1])).actor()).__name__)"
    assert finish([sys.executable, "-c", code, ROOT / "tests/formats/2/offline/run"]).endswith("DecisionActor\n")
