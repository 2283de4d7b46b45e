"""What a sweep expands to, and what it refuses."""

from pathlib import Path
from types import SimpleNamespace

import pytest

import munchausen
from munchausen.api import training
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.suites import ATARI_SCORES, SUITES
from munchausen.sweeps import plan, slots, variants
from munchausen.sweeps.summaries import Task

pytestmark = pytest.mark.usefixtures("no_rehearsal")


def dry_run(agents="dqn,m_dqn", envs="CartPole-v1", **options):
    return [*munchausen.sweep(agents, envs, base_dir="sweep", dry_run=True, **options).states]


def test_suites():
    assert {name: len({*envs}) for name, envs in SUITES.items()} == {
        "atari60": 60, "atari57": 57, "atari100k": 26, "atari5": 5, "minatar": 5, "classic": 4, "control": 9,
    }  # fmt: skip
    assert all(Environment(env).registration() for envs in SUITES.values() for env in envs)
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
    (cell,) = plan(Path("sweep"), ["idea.gin"], [Task("CartPole-v1")], [0], {}, shared).runs
    assert cell.runner.keep_replay
    Path("idea.gin").write_text("include 'double_dqn.gin'")
    with pytest.raises(InputError, match="edited since the sweep began"):
        training.run(training.Request(**cell.arguments))


def test_replay_is_kept_where_it_is_small_unless_the_user_says(workdir, capsys):
    def kept(*bindings):
        shared = {"gin_files": [], "gin_bindings": [*bindings], "force": False}
        cells = plan(Path("sweep"), ["dqn"], [Task("CartPole-v1"), Task("ALE/Pong-v5")], [0], {}, shared).runs
        return [cell.keeps_replay for cell in cells]

    assert kept() == [True, False]
    assert kept("Runner.keep_replay = False") == [False, False]
    assert kept("Runner.keep_replay = True") == [True, True]
    dry_run("dqn", "CartPole-v1,ALE/Pong-v5", seeds=2)
    output = capsys.readouterr().out
    assert "2 run(s) keep their replay" in output
    assert "2 run(s) keep no replay once finished, so they cannot be made longer" in output


def test_one_rehearsal_stands_for_all_games_and_rates_but_not_for_other_shapes_or_modes(workdir, no_rehearsal):
    dry_run("dqn", "atari5", grid=["Agent.gamma = [0.9, 0.99]", "ReplayBuffer.batch_size = [8, 16]"])
    assert len(no_rehearsal) == 2
    no_rehearsal.clear()
    dry_run("dqn,c51", "atari5", gin_bindings="Atari.mode = 1")
    assert len({request["arguments"]["env"] for request in no_rehearsal}) == 5
    assert len(no_rehearsal) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gin_bindings": "ReplayBuffer.max_capacity = 1e12"}, r"dqn/CartPole-v1: ReplayBuffer\.max_capacity .* needs"),
        ({"envs": "ALE/Pong-v5", "gin_bindings": "ReplayBuffer.max_capacity = 1e12"}, "of disk"),
    ],
)
def test_a_replay_too_large_for_the_machine_is_refused_before_anything_is_written(
    options, message, workdir, monkeypatch
):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10**9))
    with pytest.raises(InputError, match=message):
        munchausen.sweep(**{"agents": "dqn", "envs": "CartPole-v1", "base_dir": "sweep"} | options)
    assert not [*workdir.iterdir()]


def test_an_update_too_large_for_the_machine_is_refused(workdir, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(slots, "usable_memory", lambda: 8 * 10**9)
    monkeypatch.setattr(
        variants, "worker_outcomes", lambda requests: ({"footprint": {"temporaries": 10**10}} for _ in requests)
    )
    with pytest.raises(InputError, match=r"needs 10\.0 GB of memory, and there are 8\.0 GB"):
        munchausen.sweep("dqn", "CartPole-v1", base_dir="sweep")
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
        ({"gin_bindings": "ReplayBuffer.max_capacity = 4"}, "max_capacity = 4 is too small: the minimum is 32"),
        ({"slurm": {"cpus-per-task": "many"}}, "cpus-per-task must be a whole number"),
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
