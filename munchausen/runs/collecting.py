"""Plays a policy, and yields its episodes in Minari's layout."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from munchausen.agents import AnyActor, TimeStep
from munchausen.agents.acting import random_actions
from munchausen.agents.policy import BatchPolicy
from munchausen.envs import EnvBatch
from munchausen.errors import InputError
from munchausen.runs.evaluation import Player
from munchausen.spec import MASK, Spec, Tree

# Each environment cuts its last episode short, so there is only one for so many steps.
_STEPS_PER_ENV = 25_000
_MOST_ENVS = 16


def parallel_envs(steps: int) -> int:
    return min(max(steps // _STEPS_PER_ENV, 1), _MOST_ENVS)


@dataclasses.dataclass(frozen=True)
class Function:
    """A user's function from one observation to one action, in place of an actor. None draws actions uniformly."""

    function: Callable[[Any], Any] | None
    spec: Spec

    def act(self, timestep: TimeStep, rng: np.random.Generator) -> np.ndarray:
        spec = self.spec
        count = len(timestep.first)
        if self.function is None and spec.continuous:
            return spec.from_unit(rng.uniform(-1, 1, (count, spec.num_actions)).astype(np.float32))
        if self.function is None:
            return random_actions(rng.random(count), spec.num_actions, _legal(spec, timestep))
        arguments = [jax.tree.map(lambda array: array[0].copy(), spec.seen(timestep.observation))]
        if spec.masked:
            arguments.append(timestep.observation[MASK][0].copy())
        return self._checked(self.function(*arguments))[None]

    def _checked(self, given: Any) -> np.ndarray:
        spec = self.spec
        action = np.asarray(given)
        is_number = action.dtype.kind in "biuf" and np.isfinite(action).all()
        if spec.continuous and is_number and action.size == spec.num_actions:
            return action.astype(np.float32).ravel()
        code = tuple(action.ravel().tolist()) if spec.choices else action.item() if action.size == 1 else None
        if not spec.continuous and is_number and code in spec.codes:
            return np.asarray(spec.codes.index(code), np.int32)
        codes = spec.codes
        wanted = f"{spec.num_actions} finite number(s)" if spec.continuous else f"one of {codes[0]} to {codes[-1]}"
        raise InputError(f"The policy must return {wanted}, not {given!r:.200}.")


class _NoisyPolicy:
    """Adds noise to the actions of an actor or a function, and keeps the last ones as `actions`."""

    def __init__(
        self, actor: AnyActor | Function, params: Tree, count: int, noise: float, rng: np.random.Generator
    ) -> None:
        self._spec = actor.spec
        self._noise = noise
        self._rng = rng
        self._policy = actor if isinstance(actor, Function) else BatchPolicy(actor, params, count, rng)

    def act(self, timestep: TimeStep) -> np.ndarray:
        spec = self._spec
        policy = self._policy
        rng = self._rng
        actions = policy.act(timestep, rng) if isinstance(policy, Function) else policy.act(timestep)
        if spec.continuous:
            if self._noise:
                actions = actions + self._noise * spec.action_range()[1] * rng.standard_normal(actions.shape)
            actions = spec.clip_actions(actions)
        else:
            action_draws, draws = rng.random((2, len(actions)))
            random = random_actions(action_draws, spec.num_actions, _legal(spec, timestep))
            actions = np.where(draws < self._noise, random, actions)
        if self._noise and isinstance(policy, BatchPolicy):
            policy.record_action(actions)
        self.actions = actions
        return actions


def play(
    actor: AnyActor | Function,
    params: Tree,
    envs: EnvBatch,
    steps: int,
    noise: float,
    rng: np.random.Generator,
    between_steps: Callable[[], None],
) -> Iterator[tuple[dict[str, Any], bool]]:
    """Exactly `steps` steps, as episodes. With each comes whether it is whole; the last ones end in a time-out.

    `noise` is the deviation of Gaussian noise as a share of the actions' radius, or the chance of a random action.
    """
    is_random = noise or (isinstance(actor, Function) and not actor.function)
    if is_random and actor.spec.continuous and not actor.spec.continuous.is_bounded.all():
        raise InputError("Random actions and noise need bounds on the actions, and this environment's have none.")
    noisy = _NoisyPolicy(actor, params, envs.count, noise, rng)
    player = Player(noisy, envs, rng)
    quotas = steps // envs.count + (np.arange(envs.count) < steps % envs.count)
    logs: list[list[tuple]] = [[] for _ in quotas]
    for time in range(1, quotas[0] + 1):
        between_steps()
        before = jax.tree.leaves(envs.observation)
        step = player.step()
        step.check_finite(f"step {time * envs.count:,}")
        actions = envs.spec.to_environment(noisy.actions)
        for row in np.flatnonzero(quotas >= time):
            logs[row].append((actions[row], step.reward[row], *(array[row].copy() for array in before)))
            if step.finished[row] or time == quotas[row]:
                taken, rewards, *seen = zip(*logs[row], strict=True)
                after = jax.tree.leaves(step.successor)
                is_last = np.arange(len(taken)) == len(taken) - 1
                terminated = step.finished[row] & step.terminated[row]
                episode = {
                    "observations": jax.tree.unflatten(
                        jax.tree.structure(step.successor),
                        [np.array([*a, b[row]]) for a, b in zip(seen, after, strict=True)],
                    ),
                    "actions": np.array(taken),
                    "rewards": np.array(rewards),
                    "terminations": is_last & terminated,
                    "truncations": is_last & ~terminated,
                }
                logs[row] = []
                yield episode, bool(step.finished[row])


def _legal(spec: Spec, timestep: TimeStep) -> np.ndarray | None:
    return timestep.observation[MASK] if spec.masked else None
