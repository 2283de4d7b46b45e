"""Random inputs for the named losses, and a float64 implementation in plain loops."""

import math

import jax
import numpy as np

from munchausen import losses

BATCH, ACTIONS, ATOMS, N, N_PRIME = 5, 3, 7, 4, 6
NAMES = ["dqn", "double_dqn", "m_dqn", "c51", "rainbow", "qr_dqn", "iqn", "m_iqn"]


def case(name, seed=0, scale=1.0):
    """The loss function, its first argument, its other arrays, and its settings."""
    rng = np.random.default_rng(seed)

    def values(*shape):
        return (scale * rng.normal(size=(BATCH, ACTIONS, *shape))).astype(np.float32)

    shared = {
        "action": rng.integers(ACTIONS, size=BATCH).astype(np.int32),
        "reward": (2 * rng.normal(size=BATCH)).astype(np.float32),
        "discount": np.float32([0.9, 0.0, 0.99, 1.0, 0.5]),
    }
    implicit = {
        "fractions": rng.random((BATCH, N), np.float32),
        "target_next_quantiles": values(N_PRIME),
        "target_next_q": values(),
    }
    support, soft = {"vmin": -3.0, "vmax": 2.0}, {"tau": 0.4, "alpha": 0.8, "clip_value_min": -0.7}
    rainbow = {"online_next_logits": values(ATOMS), "weight": rng.random(BATCH, np.float32)}
    first, arrays, settings = {
        "dqn": (values(), {"target_next_q": values()}, {}),
        "double_dqn": (values(), {"target_next_q": values(), "online_next_q": values()}, {}),
        "m_dqn": (values(), {"target_q": values(), "target_next_q": values()}, soft),
        "c51": (values(ATOMS), {"target_next_logits": values(ATOMS)}, support),
        "rainbow": (values(ATOMS), {"target_next_logits": values(ATOMS)} | rainbow, support),
        "qr_dqn": (values(N), {"target_next_quantiles": values(N)}, {"kappa": 0.7}),
        "iqn": (values(N), implicit, {"kappa": 0.7}),
        "m_iqn": (values(N), implicit | {"target_q": values()}, soft | {"kappa": 0.7}),
    }[name]
    return getattr(losses, f"{name.removeprefix('double_')}_loss"), first, shared | arrays, settings


def assert_agrees(name, first, arrays, settings, value, gradient):
    """The mean of our loss, and its gradient with respect to `first`, are a peer's."""
    loss = case(name)[0]
    our_value, our_gradient = jax.jit(jax.value_and_grad(lambda first: loss(first, **arrays, **settings).mean()))(first)
    np.testing.assert_allclose(our_value, value, 1e-5)
    np.testing.assert_allclose(our_gradient, gradient, 1e-4, 1e-6)


def huber(u, kappa=1.0):
    return u * u / 2 if abs(u) <= kappa else kappa * (abs(u) - kappa / 2)


def softmax(logits):
    powers = [math.exp(logit - max(logits)) for logit in logits]
    return [power / sum(powers) for power in powers]


def best(values):
    return values.index(max(values))


def pinball(quantiles, fractions, targets, kappa):
    total = 0.0
    for quantile, fraction in zip(quantiles, fractions, strict=True):
        for target in targets:
            total += abs(fraction - (target < quantile)) * huber(target - quantile, kappa) / len(targets)
    return total


def munchausen_target(x, next_values):
    tau = x["tau"]
    bonus = x["alpha"] * max(
        tau * math.log(softmax([q / tau for q in x["target_q"]])[x["action"]]), x["clip_value_min"]
    )
    policy = softmax([q / tau for q in x["target_next_q"]])
    soft_value = sum(p * (value - tau * math.log(p)) for p, value in zip(policy, next_values, strict=True))
    return x["reward"] + bonus + x["discount"] * soft_value


def cross_entropy(logits, x):
    gap = (x["vmax"] - x["vmin"]) / (ATOMS - 1)
    atoms = [x["vmin"] + i * gap for i in range(ATOMS)]
    chooser = x.get("online_next_logits", x["target_next_logits"])
    chosen = best([sum(p * z for p, z in zip(softmax(row), atoms, strict=True)) for row in chooser])
    mass = [0.0] * ATOMS
    for p, atom in zip(softmax(x["target_next_logits"][chosen]), atoms, strict=True):
        position = (min(max(x["reward"] + x["discount"] * atom, x["vmin"]), x["vmax"]) - x["vmin"]) / gap
        below = min(int(position), ATOMS - 2)
        mass[below] += p * (below + 1 - position)
        mass[below + 1] += p * (position - below)
    return -sum(m * math.log(p) for m, p in zip(mass, softmax(logits), strict=True))


def reference_item(name, first, x):
    """One item's loss, from Python lists."""
    taken, reward, discount = first[x["action"]], x["reward"], x["discount"]
    if name in ("dqn", "double_dqn"):
        chosen = best(x.get("online_next_q", x["target_next_q"]))
        return (reward + discount * x["target_next_q"][chosen] - taken) ** 2
    if name == "m_dqn":
        return huber(munchausen_target(x, x["target_next_q"]) - taken)
    if name in ("c51", "rainbow"):
        return x.get("weight", 1.0) * cross_entropy(taken, x)
    following, kappa = x["target_next_quantiles"], x["kappa"]
    if name == "m_iqn":
        targets = [munchausen_target(x, column) for column in zip(*following, strict=True)]
    else:
        chosen = best(x.get("target_next_q", [sum(row) for row in following]))
        targets = [reward + discount * value for value in following[chosen]]
    if name == "qr_dqn":
        return pinball(taken, [(i + 0.5) / N for i in range(N)], targets, kappa)
    return pinball(taken, x["fractions"], targets, kappa) / kappa


def reference(name, first, arrays, settings):
    items = [{key: array[i].tolist() for key, array in arrays.items()} | settings for i in range(BATCH)]
    return np.array([reference_item(name, first[i].tolist(), item) for i, item in enumerate(items)])
