"""What must hold for every head with every operator."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from munchausen import losses
from munchausen.losses import Prediction, QValues

HEADS = [
    losses.Scalar(),
    losses.Scalar("huber"),
    losses.Categorical(21, -10.0, 10.0),
    losses.Categorical(21, -10.0, 10.0, priority="kl"),
    losses.Quantile(5),
    losses.ImplicitQuantile(),
]
OPERATORS = [
    losses.Greedy(),
    losses.Double(),
    losses.Munchausen(tau=0.5),
    losses.Munchausen(alpha=0.0),
    losses.AdvantageLearning(),
    losses.Double(losses.AdvantageLearning()),
]


@pytest.mark.parametrize("operator", OPERATORS, ids=repr)
@pytest.mark.parametrize("head", HEADS, ids=lambda head: type(head).__name__)
def test_minimising_the_loss_reaches_the_operators_backup(head, operator):
    rng, implicit = np.random.default_rng(0), isinstance(head, losses.ImplicitQuantile)
    width = 4 if implicit else head.num_outputs
    fractions = jnp.tile((jnp.arange(4) + 0.5) / 4, (3, 1)) if implicit else None
    next_outputs = rng.normal(size=(3, 2, width if isinstance(head, losses.Categorical) else 1))
    next_outputs = jnp.broadcast_to(next_outputs, (3, 2, width))
    q = QValues(jnp.array(rng.normal(size=(3, 2))), head.q_values(next_outputs), jnp.array(rng.normal(size=(3, 2))))
    step = {"action": jnp.array([0, 1, 1]), "reward": jnp.array([1.0, -1.0, 0.5]), "discount": jnp.array([0.5, 0, 0.3])}

    def items(outputs):
        prediction = Prediction(outputs, fractions)
        return losses.bellman_loss(head, operator, prediction, **step, next_outputs=next_outputs, q=q)

    optimizer = optax.adam(optax.cosine_decay_schedule(0.3, 2000))

    def descend(_, state):
        steps, moments = optimizer.update(jax.grad(lambda x: items(x).loss.sum())(state[0]), state[1])
        return state[0] + steps, moments

    start = jnp.zeros((3, 2, width))
    fitted = jax.lax.fori_loop(0, 2000, descend, (start, optimizer.init(start)))[0]
    backup = operator(q, step["action"])
    value = (backup.weights * q.target_next).sum(-1) + backup.next_bonus
    expected = step["reward"] + backup.reward_bonus + step["discount"] * value
    np.testing.assert_allclose(losses.select(head.q_values(fitted), step["action"]), expected, atol=0.02)
    np.testing.assert_allclose(backup.weights.sum(-1), 1, 1e-6)
    assert not fitted[jnp.arange(3), 1 - step["action"]].any()
    before, after = items(start).priority, items(fitted).priority
    assert (after >= 0).all()
    assert (after < before).all()
    if getattr(head, "priority", None) == "kl":
        assert after.max() < 1e-3
