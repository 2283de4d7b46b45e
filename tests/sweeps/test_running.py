"""A sweep's runs, as real processes."""

import time
from pathlib import Path

import pytest

import munchausen
from munchausen.errors import InputError
from munchausen.runs.storage.weights import Weights
from tests.helpers import bindings, command, contents, launch

FLAKY = """
import os
import gymnasium
from tests.probes import Endless


class Flaky(Endless):
    def respond(self, action):
        if os.path.exists("broken"):
            raise OSError("the [simulator] is down")
        return 1.0, False


gymnasium.register("Flaky-v0", Flaky, max_episode_steps=10)
"""


def test_a_sweep_survives_a_failure_retries_it_and_leaves_the_finished_untouched(workdir, monkeypatch, capsys):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    Path("flaky.py").write_text(FLAKY)
    Path("broken").touch()

    def sweep(*layers):
        return munchausen.sweep("dqn", "flaky:Flaky-v0,CartPole-v1", base_dir="sweep", gin_bindings=bindings(*layers))

    first = sweep()
    assert first.failures == {"dqn/flaky_Flaky-v0/seed_0": "OSError: the [simulator] is down"}
    assert "1 failed, 1 finished" in capsys.readouterr().out
    finished = Path("sweep/dqn/CartPole-v1/seed_0")
    assert [path.name[:5] for path in finished.glob("checkpoints/*")] == ["state"]
    before = contents(finished), contents("sweep/logs/dqn/CartPole-v1")

    Path("broken").unlink()
    assert set(sweep().states.values()) == {"finished"}
    assert (contents(finished), contents("sweep/logs/dqn/CartPole-v1")) == before
    with pytest.raises(InputError, match=r"Agent\.gamma: 0\.99 -> 0\.5"):
        sweep({"Agent.gamma": 0.5})

    # A cell is an ordinary run.
    assert len(munchausen.train(base_dir=finished, gin_bindings="Runner.num_iterations = 3").metrics) == 3
    assert munchausen.analysis.load_runs(first).groupby("env").size().to_dict() == {
        "CartPole-v1": 3,
        "flaky:Flaky-v0": 2,
    }


def test_a_signal_saves_the_runs_under_way(tmp_path):
    words = ["sweep", "--agents", "dqn", "--envs", "CartPole-v1", "--seeds", "2", "--parallel", "1"]
    process = launch(command(*words, "--base_dir", tmp_path, layers=[{"Runner.training_steps": 10**9}]))
    while not (tmp_path / "dqn/CartPole-v1/seed_0/metrics.jsonl").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.terminate()
    assert "1 stopped, 1 waiting" in process.communicate()[0]
    saved = Weights.read(tmp_path / "dqn/CartPole-v1/seed_0").description["steps"]
    assert f"Saved at step {saved:,}" in (tmp_path / "logs/dqn/CartPole-v1/seed_0.log").read_text()
