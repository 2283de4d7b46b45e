"""Three logs, each with policies whose true discounted returns are known. They need only NumPy and pandas.

A policy takes one observation or a batch of them.
"""

import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

GAMMA = 0.99


class Task(NamedTuple):
    log: pd.DataFrame
    observations: list[str]
    policies: list[Callable]
    returns: np.ndarray


def sepsis(seed: int, episodes: int = 20_000) -> Task:
    """ICU-Sepsis (Choudhary et al. 2024), played by its clinicians' policy. It needs `pip install icu-sepsis`."""
    package = Path(importlib.util.find_spec("icu_sepsis").submodule_search_locations[0])
    model = np.load(package / "envs/assets/dynamics.npz")
    transitions, paid, first, clinicians = (model[name] for name in ("tx_mat", "r_mat", "d_0", "expert_policy"))
    states = np.arange(len(first))
    is_live = states < len(first) - 3  # The last three states end an episode.
    rewards = (transitions * paid).sum(-1)
    rng = np.random.default_rng(seed)

    def draw(probabilities: np.ndarray) -> np.ndarray:
        totals = probabilities.cumsum(1)
        return (totals > rng.random((len(totals), 1)) * totals[:, -1:]).argmax(1)

    parts = []
    patients, state = np.arange(episodes), rng.choice(states, episodes, p=first)
    while len(patients):
        action = draw(clinicians[state])
        after = draw(transitions[state, action])
        columns = {"episode": patients, "step": len(parts), "state": state, "action": action}
        columns |= {"reward": paid[state, action, after], "terminal": ~is_live[after]}
        parts.append(pd.DataFrame(columns | {"propensity": clinicians[state, action]}))
        patients, state = patients[is_live[after]], after[is_live[after]]

    def values(actions: np.ndarray) -> np.ndarray:
        onwards = GAMMA * transitions[states, actions] * is_live
        return np.linalg.solve(np.eye(len(states)) - onwards, rewards[states, actions]) * is_live

    optimal = clinicians.argmax(1)
    for _ in range(6):
        q = rewards + GAMMA * transitions @ values(optimal)
        optimal = q.argmax(1)
    # From the worst to the best of the actions that clinicians take at least 5% of the time.
    usual = np.ma.masked_array(q, clinicians < 0.05)
    tables = [np.where(rng.random(len(states)) < share, usual.argmax(1), usual.argmin(1)) for share in np.r_[0:1:7j]]
    tables += [optimal, clinicians.argmax(1), np.zeros(len(states), int)]
    policies = [lambda seen, table=table: table[np.asarray(seen, int)[..., 0]] for table in tables]
    return Task(pd.concat(parts), ["state"], policies, np.array([first @ values(table) for table in tables]))


def pendulum(seed: int, episodes: int = 250) -> Task:
    """A pendulum to swing up, with the physics and the 200 steps of Pendulum-v1. Noisy controllers make the log."""
    rng = np.random.default_rng(seed)

    def control(seen: np.ndarray, strength: float, bias: float) -> np.ndarray:
        cos, sin, speed = np.moveaxis(np.asarray(seen), -1, 0)
        missing_energy = 15 * (1 - cos) - speed**2 / 2
        torque = np.where(cos > 0.9, -10 * sin - 2 * speed, np.sign(speed) * missing_energy)
        return (strength * torque.clip(-2, 2) + bias).clip(-2, 2)[..., None]

    def play(policy: Callable, count: int, noise: float) -> pd.DataFrame:
        angle, speed = rng.uniform(-np.pi, np.pi, count), rng.uniform(-1, 1, count)
        parts = []
        for step in range(200):
            seen = {"cos": np.cos(angle), "sin": np.sin(angle), "speed": speed}
            torque = (policy(np.stack([*seen.values()], 1))[:, 0] + rng.normal(0, noise, count)).clip(-2, 2)
            cost = np.arctan2(seen["sin"], seen["cos"]) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
            columns = {"action": torque, "reward": -cost, "terminal": False}
            parts.append(pd.DataFrame({"episode": range(count), "step": step} | seen | columns))
            speed = (speed + 0.05 * (15 * seen["sin"] + 3 * torque)).clip(-8, 8)
            angle = angle + 0.05 * speed
        return pd.concat(parts)

    settings = [(1, 0), (0.6, 0), (0.4, 0), (0.25, 0), (0.12, 0), (0, 0), (-0.3, 0), (0.4, 0.8)]
    policies = [functools.partial(control, strength=strength, bias=bias) for strength, bias in settings]
    played = (play(policy, 4_000, noise=0) for policy in policies)
    returns = np.array([(each.reward * GAMMA**each.step).sum() / 4_000 for each in played])
    mixed = functools.partial(control, strength=rng.uniform(-0.3, 1, episodes), bias=0)
    return Task(play(mixed, episodes, noise=0.6), ["cos", "sin", "speed"], policies, returns)


def bandit(seed: int, rows: int = 20_000) -> Task:
    """Clicks on one of six offers, which depend on five features. The logging policy knows them only roughly."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(0, 0.5, (5, 6))

    def chances(seen: np.ndarray) -> np.ndarray:
        return 1 / (1 + np.exp(1.5 - seen @ weights - np.sin(2 * seen[:, :1] + np.arange(6))))

    seen = rng.normal(size=(rows, 5))
    logging = np.exp(seen @ (weights + rng.normal(0, 0.5, weights.shape)) / 2)
    logging /= logging.sum(1, keepdims=True)
    action = (logging.cumsum(1) > rng.random((rows, 1))).argmax(1)
    taken = np.arange(rows), action
    names = [f"feature_{index}" for index in range(5)]
    columns = {"action": action, "reward": 1 * (rng.random(rows) < chances(seen)[taken]), "propensity": logging[taken]}
    guesses = [share * weights + (1 - abs(share)) * rng.normal(0, 0.5, (5, 6)) for share in np.r_[-0.4:1:8j]]
    policies = [lambda seen, guess=guess: (seen @ guess).argmax(-1) for guess in guesses]
    others = rng.normal(size=(1_000_000, 5))
    clicks = chances(others)
    returns = np.array([clicks[np.arange(len(others)), policy(others)].mean() for policy in policies])
    return Task(pd.DataFrame(seen, columns=names).assign(**columns), names, policies, returns)


TASKS = {"sepsis": sepsis, "pendulum": pendulum, "bandit": bandit}
