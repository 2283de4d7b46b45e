"""Plays a policy, and yields its episodes in Minari's layout."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from munchausen.agents.epsilon import epsilon_greedy, random_actions
from munchausen.agents.value.actor import AnyActor, Seen
from munchausen.envs import EnvBatch
from munchausen.errors import InputError
from munchausen.runs.evaluation import Player
from munchausen.spec import MASK, Spec, Tree

# Each environment cuts its last episode short, so there is only one for so many steps.
_STEPS_PER_ENV, _MOST_ENVS = 25_000, 16


def parallel_envs(steps: int) -> int:
    return min(max(steps // _STEPS_PER_ENV, 1), _MOST_ENVS)


class Function(AnyActor):
    """A user's function from one observation to one action; None draws actions uniformly."""

    def __init__(self, function: Callable[[Any], Any] | None, spec: Spec) -> None:
        self.function, self._spec, self.network = function, spec, None

    @property
    def spec(self) -> Spec:
        return self._spec

    def blank_memory(self, count: int) -> Tree:
        return ()

    def param_shapes(self) -> Tree:
        return ()

    def respond(self, params: Tree, memory: Tree, seen: Seen, rng: np.random.Generator) -> tuple[np.ndarray, Tree]:
        spec, count = self.spec, len(seen.first)
        if self.function is None and spec.continuous:
            return spec.from_unit(rng.uniform(-1, 1, (count, spec.num_actions)).astype(np.float32)), ()
        if self.function is None:
            return random_actions(rng.random(count), spec.num_actions, _legal(spec, seen)), ()
        observation = jax.tree.map(lambda array: array[0].copy(), spec.seen(seen.observation))
        action = self.function(observation, *([seen.observation[MASK][0].copy()] if spec.masked else []))
        return self._checked(action)[None], ()

    def _checked(self, given: Any) -> np.ndarray:
        spec, action = self.spec, np.asarray(given)
        is_number = action.dtype.kind in "biuf" and np.isfinite(action).all()
        if spec.continuous and is_number and action.size == spec.num_actions:
            return action.astype(np.float32).ravel()
        choices = range(spec.first_action, spec.first_action + spec.num_actions)
        if not spec.continuous and is_number and action.size == 1 and action.item() in choices:
            return np.asarray(action.item() - spec.first_action, np.int32)
        wanted = f"{spec.num_actions} finite number(s)" if spec.continuous else f"one of {choices[0]} to {choices[-1]}"
        raise InputError(f"The policy must return {wanted}, not {given!r:.200}.")


@dataclasses.dataclass
class _Noisy:
    """Adds noise to an actor's actions, and remembers the last."""

    actor: AnyActor
    noise: float
    actions: np.ndarray = dataclasses.field(init=False)

    def blank_memory(self, count: int) -> Tree:
        return self.actor.blank_memory(count)

    def respond(self, params: Tree, memory: Tree, seen: Seen, rng: np.random.Generator) -> tuple[np.ndarray, Tree]:
        actions, memory = self.actor.respond(params, memory, seen, rng)
        if (spec := self.actor.spec).continuous:
            if self.noise:
                actions = actions + self.noise * spec.action_range()[1] * rng.standard_normal(actions.shape)
            self.actions = spec.clip_actions(actions)
        else:
            self.actions = epsilon_greedy(actions, self.noise, rng, spec.num_actions, _legal(spec, seen))[0]
        return self.actions, self.actor.told(memory, self.actions)


def play(
    actor: AnyActor,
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
    noisy = _Noisy(actor, noise)
    player = Player(noisy, params, envs, rng)  # type: ignore[arg-type]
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


def _legal(spec: Spec, seen: Seen) -> np.ndarray | None:
    return seen.observation[MASK] if spec.masked else None
