"""Micro-batches give the whole batch's gradient, and a run that cannot fit in memory is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import munchausen
from munchausen.errors import InputError
from munchausen.networks.transformer import Transformer
from munchausen.offline import LanguageModel, Text
from munchausen.runs import memory
from munchausen.schedules import Clock
from munchausen.transformers import microbatches
from munchausen.transformers.decision.windows import Windows
from munchausen.transformers.microbatches import Microbatches
from tests.helpers import contents
from tests.offline import tasks


def assert_same(found, expected):
    jax.tree.map(lambda one, other: np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-6), found, expected)


@pytest.mark.parametrize(
    ("batch_size", "item_activations", "size"),
    [(100, 6_000_000, 100), (101, 6_000_000, 64), (512, 30_000_000, 16), (2, 10**10, 1)],
)
def test_the_size_of_a_microbatch_follows_from_the_sizes_alone(batch_size, item_activations, size):
    assert Microbatches(batch_size, item_activations).size == size


class FirstAction:
    weight = 1.0

    def __call__(self, passes, windows, key):
        return passes.prediction[:, 0, 0], {}


@pytest.mark.costly
def test_a_decision_transformers_gradient_is_the_whole_batchs(language_model, text, monkeypatch):
    """With dropout, three extra terms, windows of unequal lengths, and a batch that the micro-batches do not divide."""
    start = {"Pretrained.source": str(language_model.directory), "Pretrained.text": str(text)}
    sizes = {"DecisionTransformer.context": 3, "OfflineRunner.held_out_share": 0}
    term = {"DecisionTransformer.extra_losses": [FirstAction()]}
    loop = tasks.loop("dt_chibit", tasks.episodes([4, 1, 2]), start, sizes, term)
    learner = loop.learner
    state = loop.init(0).learner._replace(updates=2_500)
    key = jax.random.key(0)
    batch = tasks.steps(loop, loop.replay.rows[:5])
    windows = Windows.of(batch)
    assert windows.is_step.sum(1).tolist() == [3, 3, 2, 1, 1]

    def results():
        def compute(state, batch):
            return learner.gradient(state, batch, key, with_extra=True), learner.held_out_losses(
                None, state, batch, Clock(), key
            )

        return jax.jit(compute)(state, batch)

    whole = results()
    assert whole[0][1].keys() == {"loss", "similarity_loss", "language_loss"}
    item_activations = windows.microbatches(learner.actor.network).item_activations
    monkeypatch.setattr(microbatches, "_MOST_ACTIVATIONS", 2 * item_activations)
    assert windows.microbatches(learner.actor.network).size == 2
    assert learner._extra.microbatches(batch.extras["text"]).size == 1
    assert_same(results(), whole)


@pytest.mark.costly
def test_a_language_models_gradient_is_the_whole_batchs(text, monkeypatch):
    model = LanguageModel(source=Text(str(text), "bytes"), transformer=Transformer(1, 8), context=6)
    learner = model.learner()
    key = jax.random.key(0)
    state = jax.jit(learner.init)(key)
    batch = model.replay(0.05).steps(jnp.arange(3), jnp.ones(3), learner.window, Clock())

    def results():
        def compute(state, batch):
            stepped, metrics = learner.update(state, batch, Clock(), key)
            # Adam's first moment is now a multiple of the gradient.
            return stepped.optimizer_state, metrics, learner.held_out_losses(None, state, batch, Clock(), key)

        return jax.jit(compute)(state, batch)

    whole = results()
    monkeypatch.setattr(microbatches, "_MOST_ACTIVATIONS", 0)
    assert_same(results(), whole)


@pytest.mark.parametrize(
    ("agent", "binding", "cause"),
    [
        ("bc", "Mlp.hidden_sizes = (1000000, 1000000)", r"need 24,000\.\d GB.*\(1000000, 1000000\).*Mlp.hidden_sizes"),
        ("dqn", "OfflineRunner.batch_size = 1e12", r"batch_size = 1,000,000,000,000 needs at least 4,000\.0 GB"),
        ("bc", "OfflineRunner.batch_size = 1e6\nMlp.hidden_sizes = (1000000,)", "batch_size = 1,000,000 needs"),
    ],
)
def test_a_run_that_cannot_fit_is_refused_before_anything_is_written(agent, binding, cause, cartpole, workdir):
    with pytest.raises(InputError, match=cause):
        munchausen.train_offline(agent, cartpole, gin_bindings=binding)
    assert not [*workdir.iterdir()]


def test_a_resume_is_refused_on_an_accelerator_that_is_too_small(cartpole, tmp_path, monkeypatch):
    run = tasks.train("bc", cartpole, tmp_path, tasks.MLP, env="none")
    before = contents(run)
    monkeypatch.setattr(memory, "device_memory", lambda: 100)
    with pytest.raises(InputError, match="GB free on the accelerator"):
        munchausen.train_offline(base_dir=run, gin_bindings="OfflineRunner.num_iterations = 3")
    assert contents(run) == before
