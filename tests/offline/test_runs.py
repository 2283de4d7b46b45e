"""Offline runs from end to end."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import munchausen
from munchausen.cli.main import main
from munchausen.config import catalog
from munchausen.errors import InputError
from munchausen.offline import Dataset
from tests.config.test_own_code import ENVIRONMENT
from tests.helpers import result
from tests.offline import tasks
from tests.offline.tasks import DT, MLP, train

SETTINGS = {
    "td3_bc": MLP,
    "cql": MLP | {"Cql.num_samples": 2},
    "brac": MLP | {"critic/Mlp.hidden_sizes": (8,), "Brac.behaviour_updates": 6, "Brac.imitation_updates": 1},
    "awr": MLP | {"Awr.critic_updates": 2, "Awr.actor_updates": 4},
    "dt": DT,
}


@pytest.mark.parametrize("agent", SETTINGS)
@pytest.mark.costly
def test_a_resumed_run_is_the_same_run(agent, reach, tmp_path):
    train(agent, reach, tmp_path / "whole", SETTINGS[agent], {"OfflineRunner.num_iterations": 3})
    train(agent, reach, tmp_path / "parts", SETTINGS[agent], {"OfflineRunner.num_iterations": 1})
    main(["offline", "--base_dir", str(tmp_path / "parts"), "--gin_bindings", "OfflineRunner.num_iterations = 3"])
    assert result(tmp_path / "parts") == result(tmp_path / "whole")


@pytest.mark.parametrize("agent", ["m_dqn", "rainbow", "cql"])
@pytest.mark.costly
def test_value_based_agents_train_on_discrete_data_and_resume(agent, cartpole, tmp_path):
    row = train(agent, cartpole, tmp_path / "whole", MLP).metrics[-1]
    train(agent, cartpole, tmp_path / "parts", MLP, {"OfflineRunner.num_iterations": 1})
    munchausen.train_offline(base_dir=tmp_path / "parts", gin_bindings="OfflineRunner.num_iterations = 2")
    assert result(tmp_path / "parts") == result(tmp_path / "whole")
    assert (row["updates"], "conservative_loss" in row) == (8, agent == "cql")
    assert munchausen.load(tmp_path / "whole").q_values(np.zeros(4)).shape == (2,)


def test_a_clone_acts_in_the_environments_units_and_its_scores_are_labelled(reach, tmp_path, capsys):
    longer = {"OfflineRunner.training_steps": 200, "OfflineRunner.batch_size": 32, "Bc.learning_rate": 0.01}
    rows = train("bc", reach, tmp_path / "run", MLP, longer, {"Dataset.reference_scores": (-25, -5)}).metrics
    last, best = rows[-1], max(row["eval_average_return"] for row in rows)
    assert last["eval_normalised_score"] == pytest.approx(5 * (last["eval_average_return"] + 25))
    assert (last["eval_best_return"], last["eval_best_normalised_score"]) == pytest.approx((best, 5 * (best + 25)))

    export = munchausen.export(tmp_path / "run", tmp_path / "bc.safetensors")
    np.testing.assert_allclose(munchausen.load(export).act(np.float32([10.9, 9.1])), [0, 4], atol=0.8)
    capsys.readouterr()
    main(["evaluate", str(export), "--episodes", "3", "--json"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["returns"] == munchausen.evaluate(tmp_path / "run", episodes=3).returns
    assert printed["normalised_score"] == pytest.approx(5 * (printed["mean_return"] + 25))
    assert printed["normalised_score"] > 80


def test_without_an_environment_a_run_reports_its_held_out_loss(reach, tmp_path):
    run = train("bc", reach, tmp_path / "run", MLP, env="none")
    assert run.metrics[-1]["held_out_loss"] > 0
    assert "eval_average_return" not in run.metrics[-1]
    longer = munchausen.train_offline(base_dir=run, gin_bindings="OfflineRunner.num_iterations = 3")
    assert "eval_average_return" not in longer.metrics[-1]
    with pytest.raises(InputError, match="without an environment"):
        munchausen.evaluate(run)
    assert munchausen.evaluate(run, env=tasks.REACH, episodes=1).lengths == [20]


def test_the_top_share_and_the_held_out_episodes_choose_the_rows():
    made = [each | {"rewards": np.full(2, index)} for index, each in enumerate(tasks.episodes([2] * 10))]
    replay = tasks.loop("bc", made, {"Bc.top_share": 0.25, "OfflineRunner.held_out_share": 0.2}).replay
    held_out = {*(replay.held_out_rows // 3).tolist()}
    assert len(held_out) == 2
    assert sorted({*(replay.rows // 3).tolist()}) == sorted({*range(10)} - held_out)[-2:]


def test_an_episode_that_the_recording_cut_short_is_not_the_best_and_ties_do_not_widen_the_share():
    made = [each | {"rewards": np.full(len(each["rewards"]), -1)} for each in tasks.episodes([5, 5, 5, 5, 1])]
    whole = {"OfflineRunner.held_out_share": 0}
    assert tasks.loop("bc", made, whole, {"Bc.top_share": 0.25}).replay.rows.tolist() == [0, 1, 2, 3, 4]
    assert tasks.loop("dt", made, whole, DT).learner.actor.target_return == -5
    shuffled = {key: array[::-1] for key, array in tasks.flat(made).items()}
    with pytest.raises(InputError, match="needs episodes"):
        tasks.loop("dt", shuffled, DT)


def test_your_own_environment_is_evaluated_with_its_recorded_settings_once_you_name_it(workdir):
    Path("my_envs.py").write_text(ENVIRONMENT.replace("self.pay * action", "self.pay"))
    recorded = {"Environment.kwargs": {"pay": 7.0}, "Runner.max_steps_per_episode": 5}
    data = munchausen.collect("random", "my_envs:Payer-v0", steps=20, out="data", gin_bindings=recorded)
    assert train("bc", data, "run", MLP, env="my_envs:Payer-v0").metrics[-1]["eval_average_return"] == 35
    assert "eval_average_return" not in train("bc", data, "unnamed", MLP).metrics[-1]


def test_a_runs_file_repeats_it_without_an_environment_but_never_in_another(reach, tmp_path):
    run = train("bc", reach, tmp_path / "run", MLP, env=lambda: gymnasium.make(tasks.REACH))
    with pytest.raises(InputError, match=r"needs them again: Environment\.id"):
        munchausen.train_offline(run.directory / "config.gin", base_dir=tmp_path / "again")
    file = train("bc", reach, tmp_path / "named", MLP).directory / "config.gin"
    assert munchausen.train_offline(file, env="none", base_dir=tmp_path / "blind").metrics[-1]["held_out_loss"] > 0
    elsewhere = train("bc", tasks.episodes([5, 5], shape=(2,)), tmp_path / "elsewhere", MLP)
    with pytest.raises(InputError, match=r"actions from 0.* to 4.*, against .* from -1"):
        munchausen.evaluate(elsewhere, env=tasks.REACH)


def test_a_resume_follows_the_data_and_not_its_path(reach, tmp_path):
    train("bc", reach, tmp_path / "run", MLP)
    moved = shutil.copytree(reach, tmp_path / "moved")
    assert len(train("bc", moved, tmp_path / "run", MLP, {"OfflineRunner.num_iterations": 3}).metrics) == 3
    other = munchausen.collect("random", tasks.REACH, steps=200, out=tmp_path / "other")
    with pytest.raises(InputError, match=r"the data: 10 episodes, 200 steps #\w+ -> "):
        train("bc", other, tmp_path / "run", MLP)
    with pytest.raises(InputError, match="a run of `munchausen offline`"):
        munchausen.train(base_dir=tmp_path / "run")


def test_a_users_file_and_module_work_as_they_do_online(reach, workdir):
    Path("own.py").write_text(
        "import flax.linen as nn\nclass Wide(nn.Module):\n  @nn.compact\n  def __call__(self, x): return nn.Dense(5)(x)"
    )
    Path("wide.gin").write_text("include 'bc.gin'\nimport own\nBc.torso = @own.Wide()\n")
    run = train("wide.gin", reach, "run")
    assert munchausen.evaluate(run, episodes=1).lengths == [20]
    assert {*munchausen.analysis.load_runs(run)["agent"]} == {"wide"}


@pytest.mark.costly
def test_masks_in_the_data_bind_the_policy(tmp_path):
    data = munchausen.collect("random", "Taxi-v4", steps=50, out=tmp_path / "data")
    policy = munchausen.load(train("dt", data, tmp_path / "run", DT, {"OfflineRunner.max_steps_per_episode": 5}))
    for legal in range(6):
        policy.reset()
        assert policy.act(3, action_mask=np.arange(6) == legal) == legal


@pytest.mark.slow
def test_mujoco_gets_d4rls_scores_and_the_papers_targets(tmp_path):
    data = munchausen.collect("random", "Hopper-v5", steps=100, out=tmp_path / "data")
    row = train("dt", data, tmp_path / "run", DT).metrics[-1]
    assert row["eval_normalised_score_at_1800"] == pytest.approx(
        (row["eval_average_return_at_1800"] + 20.272) / 32.546, 1e-3
    )
    assert row["eval_average_return"] == row["eval_average_return_at_3600"]
    assert gymnasium.make("Hopper-v5").action_space.contains(munchausen.load(tmp_path / "run").act(np.zeros(11)))


@pytest.mark.slow
def test_atari_takes_its_own_recipe(tmp_path):
    data = munchausen.collect("random", "ALE/Breakout-v5", steps=40, out=tmp_path / "data")
    tiny = {"ConvNet.filters": (2,), "ConvNet.kernel_sizes": (8,), "ConvNet.strides": (8,)}
    run = train("dt", data, tmp_path / "run", DT, tiny, {"OfflineRunner.max_steps_per_episode": 6})
    actor = munchausen.load(run).actor
    assert (actor.network.positions, actor.network.stack_size, actor.clip_rewards) == ("window", 4, True)
    assert run.metrics[-1]["eval_normalised_score"] == pytest.approx(100 * -1.7 / 28.8)


@pytest.mark.parametrize(
    ("agent", "binding", "cause"),
    [
        ("td3_bc", None, "Td3Bc needs continuous actions"),
        ("dqn", "ReplayBuffer.batch_size = 8", "offline, that is OfflineRunner.batch_size"),
        ("dqn", "Agent.epsilon_train = 0.5", "runs that play while they learn"),
        ("bc", "Td3Bc.alpha = 1", "bc on cartpole.* does not use Td3Bc"),
        ("dt", "Pretrained.frozen = True", "does not use Pretrained"),
        ("dt", "AdamW.decay_updates = 9", "AdamW.decay_updates has no effect"),
        ("dt", "AdamW.decay = 'linear'\nAdamW.decay_updates = 9", "its rate would be 0 after 9"),
        ("dt", "Transformer.num_heads = 3", "multiple of num_heads"),
        ("dt_chibit", None, "no model folder at runs/chibit. `munchausen pretrain`"),
        ("small", None, "for `munchausen pretrain`"),
        ("td3bc", None, "Did you mean 'td3_bc'"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(agent, binding, cause, cartpole, workdir):
    with pytest.raises(InputError, match=cause):
        munchausen.train_offline(agent, cartpole, gin_bindings=binding or ())
    assert not [*workdir.iterdir()]


def test_an_offline_agent_is_not_for_train():
    for agent in ("dt", catalog.files("offline")["bc"]):
        with pytest.raises(InputError, match="for `munchausen offline`"):
            munchausen.train(agent, "CartPole-v1")


@pytest.mark.slow
def test_a_sweep_over_data_sets_is_planned_run_and_reported(cartpole, tmp_path, capsys):
    np.savez(own := tmp_path / "own.npz", **tasks.flat(tasks.episodes([9, 9], shape=(4,), actions=2)))
    shared = {
        "base_dir": tmp_path / "sweep",
        "gin_bindings": [tasks.SMALL, MLP, DT, {"Dataset.reference_scores": (0, 50)}],
    }
    planned = munchausen.sweep("bc,dt", "CartPole-v1", datasets=[cartpole, own], seeds=2, dry_run=True, **shared)
    assert len(planned.states) == 8
    assert "dt/own/seed_1" in planned.states
    with pytest.raises(InputError, match=r"awr/cartpole.*needs continuous"):
        munchausen.sweep("bc,dt,awr", datasets=cartpole, **shared)

    assert not munchausen.sweep("bc,dt", datasets=cartpole, **shared).failures
    assert {*munchausen.sweep("bc,dt", datasets=cartpole, dry_run=True, **shared).states.values()} == {"finished"}
    comparison = munchausen.report(tmp_path / "sweep", tmp_path / "report.html")
    assert comparison.scales["expert"] == {Dataset(cartpole).open().origin.name: (0, 50)}
    assert [*comparison.convergence["agent"]] == ["bc", "dt"]
    assert 'id="attention_1"' in (tmp_path / "report.html").read_text()
