"""What a sweep expands to, and how it shares out a machine."""

from pathlib import Path

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

import munchausen
from munchausen.cli.main import main
from munchausen.errors import InputError
from munchausen.suites import ATARI_SCORES, SUITES
from munchausen.sweeps import plan
from munchausen.sweeps.slots import slots
from munchausen.sweeps.trials import Task

GB = 1 << 30


def dry_run(agents="dqn,m_dqn", envs="CartPole-v1", **options):
    return [*munchausen.sweep(agents, envs, base_dir="sweep", dry_run=True, **options).states]


def test_suites():
    assert {name: len({*envs}) for name, envs in SUITES.items()} == {
        "atari60": 60, "atari57": 57, "atari100k": 26, "atari5": 5, "minatar": 5, "classic": 4,
    }  # fmt: skip
    assert {env for name in SUITES if name != "minatar" for env in SUITES[name]} <= {*gymnasium.registry}
    assert ATARI_SCORES["Pong"] == (-20.7, 14.6)


def test_a_binding_or_an_axis_applies_only_to_the_agents_that_use_it(workdir):
    grid = ["Munchausen.alpha = [0.5, 0.9]", {"Mlp.hidden_sizes": [(8, 8)]}]
    assert dry_run(envs="CartPole-v1,ALE/Pong-v5", seeds=[7], grid=grid, gin_bindings="Munchausen.tau = 0.1") == [
        "dqn,Mlp.hidden_sizes=8,8/CartPole-v1/seed_7",
        "m_dqn,Munchausen.alpha=0.5,Mlp.hidden_sizes=8,8/CartPole-v1/seed_7",
        "m_dqn,Munchausen.alpha=0.9,Mlp.hidden_sizes=8,8/CartPole-v1/seed_7",
        "dqn/ALE_Pong-v5/seed_7",
        "m_dqn,Munchausen.alpha=0.5/ALE_Pong-v5/seed_7",
        "m_dqn,Munchausen.alpha=0.9/ALE_Pong-v5/seed_7",
    ]


def test_a_name_that_only_one_agents_file_imports_applies_to_that_agent(workdir):
    Path("lonely.py").write_text("from munchausen.losses import Greedy\ndef Lonely(size=0):\n    return Greedy()")
    Path("lonely.gin").write_text("include 'dqn.gin'\nimport lonely\nAgent.operator = @Lonely()")
    variants = [name.partition("/")[0] for name in dry_run("dqn,lonely.gin,c51", grid="Lonely.size = [1, 2]")]
    assert variants == ["dqn", "lonely,Lonely.size=1", "lonely,Lonely.size=2", "c51"]


def test_dopamines_files_and_epsilon_go_to_the_agents_that_use_them(workdir):
    Path("dqn.gin").write_text("JaxDQNAgent.gamma = 0.9")
    Path("theirs.gin").write_text("JaxRainbowAgent.gamma = 0.9")
    grid = ["JaxRainbowAgent.num_atoms = [5]", "Agent.epsilon_train = [0.1]"]
    assert [name.partition("/")[0] for name in dry_run("dqn,dqn.gin,theirs.gin,rainbow", "ALE/Pong-v5", grid=grid)] == [
        "dqn,Agent.epsilon_train=0.1",
        "dqn.gin,Agent.epsilon_train=0.1",
        "theirs,JaxRainbowAgent.num_atoms=5,Agent.epsilon_train=0.1",
        "rainbow,JaxRainbowAgent.num_atoms=5",
    ]


def test_a_run_whose_files_were_edited_after_planning_is_refused(workdir):
    Path("idea.gin").write_text("include 'dqn.gin'\nRunner.keep_replay = True")
    shared = {"gin_files": [], "gin_bindings": [], "force": False}
    (cell,) = plan(Path("sweep"), ["idea.gin"], [Task("CartPole-v1")], [0], {}, shared).cells
    assert cell.runner.keep_replay
    Path("idea.gin").write_text("include 'double_dqn.gin'")
    with pytest.raises(InputError, match="edited since the sweep began"):
        munchausen.train(**cell.arguments)


def test_a_dry_run_counts_runs_and_disk_and_writes_nothing(workdir, capsys):
    main(["sweep", "--agents", "dqn", "--envs", "atari5", "--seeds", "2", "--base_dir", "sweep", "--dry_run"])
    output = capsys.readouterr().out
    assert "10 run(s), 10 to run: 500,000,000 steps" in output
    assert "about 0.8 GB once" in output  # Ten times five copies of 16 MB.
    assert "7.1 GB of disk" in output
    assert not [*workdir.iterdir()]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gin_bindings": "Categorical.vmax = 3"}, r"No run of this sweep uses Categorical\.vmax"),
        ({"grid": "Quantile.kappa = [1, 2]"}, r"No run of this sweep uses Quantile\.kappa"),
        ({"gin_bindings": "Munchhausen.tau = 3"}, "Did you mean 'Munchausen'"),
        ({"grid": "Agent.gamma = 0.9"}, "a list of values"),
        ({"grid": "Agent.gamma = [0.9, 0.90]"}, "twice"),
        ({"grid": "Agent.gamma = [0.9, 2]"}, r"dqn on CartPole-v1: Agent\.gamma must be"),
        ({"gin_bindings": "Runner.seed = 3"}, "--seeds"),
        ({"gin_bindings": {"Agent.head": object()}}, "not an object"),
        ({"agents": "dqn,dqm"}, "Did you mean 'dqn'"),
        ({"agents": ["./dqn.gin", "dqn.gin"]}, "would share"),
        ({"agents": "dqn,bad.gin", "gin_bindings": "Agnet.gamma = 1"}, "Did you mean 'Agent'.*raises ZeroDivision"),
        ({"envs": "ALE/Pong-v5", "grid": "create_atari_environment.game_name = ['Qbert']"}, "ENV names the"),
        ({"envs": "atari6"}, "Did you mean 'atari60'"),
        ({"seeds": 0}, "number of seeds"),
        ({"seeds": 10**12}, "at most 100,000"),
        ({"slurm": {"time": "1:00:00"}}, "whole number of minutes"),
        ({"slurm": {"comment": "a\nb"}}, "cannot pass"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(options, message, workdir):
    Path("dqn.gin").write_text("include 'dqn.gin'\nAgent.gamma = 0.5")
    Path("bad.gin").write_text("import bad")
    Path("bad.py").write_text("1 / 0")
    with pytest.raises(InputError, match=message):
        dry_run(**options)


def test_cores_are_shared_out():
    assert slots(9, GB, 4, "cpu", [0]) == [{"PJRT_NPROC": "1"}] * 4
    assert slots(2, GB, 8, "cpu", [0]) == [{"PJRT_NPROC": "4"}] * 2
    assert len(slots(9, GB, 8, "tpu", [16 * GB] * 4)) == 1


def test_a_card_takes_several_runs_if_their_replay_fits(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    assert [slot["CUDA_VISIBLE_DEVICES"] for slot in slots(99, 7 * GB, 64, "gpu", [80 * GB] * 2)] == ["5", "7"] * 4
    assert len(slots(99, 7 * GB, 64, "gpu", [16 * GB] * 2)) == 2


@given(st.integers(1, 50), st.integers(1, 64), st.integers(1, 8), st.none() | st.integers(1, 40))
def test_no_card_is_promised_more_than_its_memory(runs, cores, cards, parallel):
    shares = dict.fromkeys(map(str, range(cards)), 0.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for slot in slots(runs, GB, cores, "gpu", [40 * GB] * cards, parallel):
            shares[slot["CUDA_VISIBLE_DEVICES"]] += float(slot["XLA_PYTHON_CLIENT_MEM_FRACTION"])
    assert 0 < max(shares.values()) < 0.93
