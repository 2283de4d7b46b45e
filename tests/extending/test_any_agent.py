"""One agent, hook, term, optimiser or network works in both loops."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import munchausen
from munchausen.agents import ActorCritic, ActorCriticLearner, Bc, Clock, Learner, Report
from munchausen.errors import InputError
from munchausen.networks import Mlp
from munchausen.offline import Dataset
from munchausen.replay import Prioritized, Uniform
from munchausen.storage.directory import read_manifest
from tests.agents.test_learner import BATCH, KEY, SMALL, SPEC, STEPS
from tests.helpers import ROOT, Started, result
from tests.offline import tasks

AWAC = ROOT / "examples/awac.gin"
CONTINUOUS = tasks.episodes([9, 7, 8], terminated=(1,))
DISCRETE = tasks.episodes([9, 7, 8], terminated=(1,), actions=3)
NONE_HELD_OUT = {"OfflineRunner.held_out_share": 0}


@pytest.mark.costly
def test_an_agent_of_ones_own_trains_online_resumes_exactly_and_learns_offline_from_its_replay(tmp_path):
    settings = ["Runner.num_envs = 2", "Runner.training_steps = 30", "Runner.evaluation_steps = 1"]
    settings += ["ReplayBuffer.batch_size = 4", "awac.Awac.min_replay_history = 10", "Runner.num_iterations = 2"]
    whole = munchausen.train(AWAC, tasks.REACH, base_dir=tmp_path / "whole", gin_bindings=settings)
    assert whole.metrics[-1]["updates"] == 50
    munchausen.train(
        AWAC, tasks.REACH, base_dir=tmp_path / "parts", gin_bindings=[*settings, "Runner.num_iterations = 1"]
    )
    munchausen.train(base_dir=tmp_path / "parts", gin_bindings="Runner.num_iterations = 2")
    assert result(tmp_path / "parts") == result(whole)
    assert tasks.Reach.action_space.contains(munchausen.load(whole).act([10.5, 9.5]))

    # The replay gives the actions back in the environment's units: each moves the point by a tenth of (action − 2).
    episodes = Dataset(whole).open()
    rows, places = episodes.step_rows(), episodes.columns["observations"]
    np.testing.assert_allclose(
        places[rows + 1] - places[rows], 0.1 * (episodes.columns["actions"][rows] - 2), atol=1e-5
    )
    offline = tasks.train(AWAC, whole, tmp_path / "offline", {"OfflineRunner.initial_weights": whole.directory})
    assert {"loss", "actor_loss", "eval_average_return"} <= offline.metrics[-1].keys()


@pytest.mark.parametrize(
    ("agent", "env", "cause"),
    [("Bc", "CartPole-v1", "Bc learns from a data set"), ("Cql", "CartPole-v1", "Cql needs continuous actions")],
)
def test_an_agent_that_cannot_learn_there_is_refused_by_name(agent, env, cause, workdir):
    with pytest.raises(InputError, match=cause):
        munchausen.train(env=env, gin_bindings=f"Experiment.agent = @{agent}()")
    assert not [*workdir.iterdir()]


@dataclasses.dataclass(frozen=True)
class Halve:
    """Halves all the weights, and counts its calls."""

    period: int = 3

    def init(self, params):
        return 0

    def __call__(self, state, calls, tools):
        size = len(jax.tree.leaves(tools.sample(5).state)[0])
        state = state._replace(params=optax.tree.scale(0.5, state.params))
        return state, calls + 1, {"at": state.updates, "sampled": size}


@pytest.mark.parametrize(
    ("agent", "owner", "data", "more"),
    [
        ("dqn", "Agent", DISCRETE, tasks.MLP | {"Agent.sampler": Prioritized()}),
        ("td3_bc", "Td3Bc", CONTINUOUS, tasks.MLP | {"Td3Bc.sampler": Prioritized()}),
        (
            "dt",
            "DecisionTransformer",
            DISCRETE,
            tasks.DT
            | {"DecisionTransformer.optimizer": optax.lion(0.01), "DecisionTransformer.sampler": Prioritized()},
        ),
    ],
)
@pytest.mark.costly
def test_offline_hooks_run_on_time_and_resume_exactly_with_priorities_or_any_optimiser(
    agent, owner, data, more, tmp_path
):
    settings = more | NONE_HELD_OUT | {f"{owner}.hooks": [Halve()]}
    whole = tasks.train(agent, data, tmp_path / "whole", settings)
    assert [(row["at"], row["sampled"]) for row in whole.metrics] == [(3, 5), (6, 5)]
    for iterations in (1, 2):
        tasks.train(agent, data, tmp_path / "parts", settings, {"OfflineRunner.num_iterations": iterations})
    assert result(tmp_path / "parts") == result(whole)


def test_offline_priorities_follow_the_loss():
    data = [episode | {"rewards": np.zeros(len(episode["rewards"]))} for episode in DISCRETE]
    data[0]["rewards"][2] = 1_000
    sizes = {"OfflineRunner.batch_size": 64, "OfflineRunner.training_steps": 8, "Agent.normalize_rewards": False}
    run = Started(tasks.loop("dqn", data, tasks.MLP, NONE_HELD_OUT, sizes, {"Agent.sampler": Prioritized()}))
    run.round()
    masses = np.asarray(run.state.sampler[0])
    assert masses[2] == pytest.approx(1_000, rel=0.01)
    assert np.flatnonzero(masses).tolist() == run.loop.replay.rows.tolist()


@pytest.mark.parametrize(
    ("agent", "owner", "more", "metric"),
    [("awr", "Awr", tasks.MLP, "value_loss"), ("dt", "DecisionTransformer", tasks.DT, "loss")],
)
@pytest.mark.costly
def test_awr_and_the_transformer_weigh_their_items_and_give_each_a_priority(agent, owner, more, metric):
    loop = tasks.loop(agent, CONTINUOUS, more, NONE_HELD_OUT, {f"{owner}.sampler": Prioritized()})
    phase, state = loop.learner.phase(0), loop.init(0).learner
    state = phase.begin(state, loop.replay) if phase.begin else state
    steps = tasks.steps(loop, range(4))
    update = jax.jit(lambda weights: phase.update(state, steps._replace(weight=weights), Clock(), KEY)[1])
    alone = [update(4 * weights).metrics[metric] for weights in np.eye(4, dtype=np.float32)]
    report = update(np.ones(4, np.float32))
    assert report.metrics[metric] == pytest.approx(np.mean(alone), rel=1e-5)
    assert report.priorities.argmax() == np.argmax(alone) != report.priorities.argmin()
    assert jax.eval_shape(loop.learner.update, state, steps, Clock(), KEY)[1].priorities.shape == (4,)


@pytest.mark.costly
def test_a_transformers_term_joins_its_gradient_and_its_metrics():
    def head_bias(terms):
        sgd = {"DecisionTransformer.optimizer": optax.sgd(0.1), "DecisionTransformer.extra_losses": terms}
        run = Started(tasks.loop("dt", DISCRETE, tasks.DT, sgd))
        state = run.loop.advance(run.state, until=1)
        return state.learner.params["policy"]["head"]["bias"], state.pending[0].metrics

    pulled, metrics = head_bias([Pull(lambda passes, windows: passes.prediction[:, 0, 1], "logit")])
    plain, plain_metrics = head_bias([])
    np.testing.assert_allclose(pulled - plain, [0, 0.2, 0], atol=1e-5)
    assert metrics.keys() == {"loss", "logit"}
    assert metrics["loss"] == pytest.approx(plain_metrics["loss"])


@pytest.mark.parametrize("is_online", [True, False])
def test_prioritized_replay_refuses_a_learner_that_reports_no_priorities(is_online, workdir):
    class Forgetful(ActorCriticLearner):
        def update(self, state, steps, clock, key):
            return state, Report({"loss": steps.reward.mean()})

    class Own(ActorCritic):
        def learner(self, spec, data=None):
            return Forgetful(self, spec)

    agent = Own(sampler=Prioritized())
    with pytest.raises(InputError, match="The sampler needs priorities"):
        if is_online:
            munchausen.train(env=tasks.REACH, gin_bindings={"Experiment.agent": agent})
        else:
            munchausen.train_offline(dataset=CONTINUOUS, gin_bindings={"OfflineRunner.agent": agent})
    assert not [*workdir.iterdir()]


def test_clonings_terms_see_next_states_its_hooks_see_activations_and_its_class_names_the_run(tmp_path):
    class Look(Halve):
        def __call__(self, state, calls, tools):
            outputs = tools.activations(state.params, tools.sample(5).state)
            return state, calls, {"width": outputs["policy/torso/Dense_0"].shape[1]}

    term = Pull(lambda passes, batch: passes.action(batch.next_state).mean(), "next_action")
    agent = Bc(torso=Mlp((8,)), extra_losses=[term], hooks=[Look()])
    run = tasks.train(None, CONTINUOUS, tmp_path, {"OfflineRunner.agent": agent})
    assert run.metrics[-1]["width"] == 8
    assert run.metrics[-1]["next_action"] > run.metrics[0]["next_action"]
    assert read_manifest(tmp_path).agent == "Bc"


def test_a_numpy_sampler_is_refused_offline_by_name():
    class Recent(Uniform):
        pass

    with pytest.raises(InputError, match="Recent draws with NumPy"):
        tasks.loop("dqn", DISCRETE, {"Agent.sampler": Recent()})


@dataclasses.dataclass(frozen=True)
class Pull:
    """Its gradient is −`weight` on the output bias of the network that `read` runs."""

    read: object
    name: str
    weight: float = 2.0

    def __call__(self, passes, batch, key):
        value = self.read(passes, batch)
        return -value, {self.name: value}


@pytest.mark.costly
def test_an_actor_critics_terms_reach_only_their_own_network_through_any_optimiser():
    def biases(terms):
        sgd = {f"Td3Bc.{name}_optimizer": optax.sgd(0.1) for name in ("actor", "critic")}
        run = Started(
            tasks.loop("td3_bc", CONTINUOUS, tasks.MLP, sgd, {"Td3Bc.actor_period": 1, "Td3Bc.alpha": 0}, terms)
        )
        state = run.loop.advance(run.state, until=1)
        params = state.learner.params
        return np.concatenate([each["Dense_0"]["bias"] for each in (params["policy"], *params["critics"])]), state

    on_policy = Pull(
        lambda passes, batch: passes.outputs(batch.state)[:, 0] + passes.q(batch.state, batch.action)[1], "a"
    )
    on_critic = Pull(
        lambda passes, batch: passes.outputs(batch.state)[:, 1] + passes.q(batch.state, batch.action)[0], "b"
    )
    pulled, state = biases({"Td3Bc.extra_losses": [on_policy], "Td3Bc.critic_losses": [on_critic]})
    np.testing.assert_allclose(pulled - biases({})[0], [0.2, 0, 0.2, 0], atol=1e-5)
    assert {"a", "b"} <= state.pending[0].metrics.keys()


class Regularised(nn.Module):
    rate: float = 0.5

    @nn.compact
    def __call__(self, x, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.75)(x)
        return nn.Dropout(self.rate, deterministic=not train)(nn.Dense(8)(x))


def test_batch_norm_tracks_the_online_states_takes_no_gradient_and_reaches_the_target():
    agent = dataclasses.replace(SMALL, torso=Regularised(), target_update_period=1, target_update_rate=0.5)
    learner = Learner(dataclasses.replace(agent, optimizer=optax.adamw(0.1, weight_decay=1.0)), SPEC)
    update = jax.jit(lambda key: learner.update(learner.init(KEY), STEPS, Clock(), key))
    state, report = update(KEY)
    for params in (state.params, state.target_params):
        statistics = params["variables"]["batch_stats"]["torso"]["BatchNorm_0"]
        np.testing.assert_allclose(statistics["mean"], 0.25 * BATCH.state[:, 0].mean(0), 1e-5)
        np.testing.assert_allclose(statistics["var"], 0.75 + 0.25 * BATCH.state[:, 0].var(0), 1e-5)
    assert report.metrics["loss"] != update(jax.random.key(1))[1].metrics["loss"]  # Dropout is on.
    alone, together = (learner.actor.q_values(state.params, BATCH.state[:size], size)[0] for size in (1, 4))
    np.testing.assert_allclose(alone, together, atol=1e-6)


@pytest.mark.costly
def test_variables_resume_exactly_and_travel_with_the_weights(tmp_path):
    def online(directory, iterations):
        settings = [
            {"Agent.torso": Regularised()},
            f"Runner.num_iterations = {iterations}",
            "Runner.training_steps = 64",
        ]
        settings += ["Agent.min_replay_history = 16", "Runner.evaluation_steps = 0", "Runner.schedule_steps = 128"]
        return munchausen.train("c51", "CartPole-v1", base_dir=tmp_path / directory, gin_bindings=settings)

    online("parts", 1)
    assert result(online("parts", 2)) == result(online("whole", 2))
    offline = tasks.train("cql", CONTINUOUS, tmp_path / "offline", {"Cql.torso": Regularised()})
    for run in (tmp_path / "whole", offline):
        statistics = munchausen.load(run, network=Regularised).params["variables"]["batch_stats"]
        assert jnp.all(statistics["torso"]["BatchNorm_0"]["mean"] != 0)


@dataclasses.dataclass(frozen=True)
class Gumbel:
    """A rule that asks for noisy layers only by its fields."""

    noise_scale: float = 0.5
    keep_epsilon: bool = False

    def choose(self, q, key):
        return (q + jax.random.gumbel(key, q.shape)).argmax(-1)


@dataclasses.dataclass(frozen=True)
class Expectile:
    """A head that asks for sampled fractions only by its fields."""

    num_outputs: int = 1
    num_tau_samples: int = 3
    num_tau_prime_samples: int = 4
    num_quantile_samples: int = 5
    quantile_embedding_dim: int = 6

    def q_values(self, outputs):
        return outputs.mean(-1)

    def loss(self, taken, target):
        error = target.values()[:, None] - taken.outputs[..., None]
        loss = (abs(taken.fractions[..., None] - (error < 0)) * error**2).mean((1, 2))
        return munchausen.losses.ItemLoss(loss, loss, {"pairs": error[0].size})


def test_a_users_parts_get_noisy_layers_and_fractions_as_the_shipped_ones_do():
    learner = Learner(dataclasses.replace(SMALL, head=Expectile(), exploration=Gumbel()), SPEC)
    state, report = jax.jit(lambda: learner.update(learner.init(KEY), STEPS, Clock(), KEY))()
    assert report.metrics["pairs"] == 3 * 4
    assert "kernel_sigma" in state.params["actions"]
