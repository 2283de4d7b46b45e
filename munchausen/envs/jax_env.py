"""Environments that are written in JAX, as pure functions. Any object with gymnax's interface will do."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.envs.masks import mask_key, split_mask
from munchausen.envs.spaces import read_spaces
from munchausen.errors import InputError, import_or_refuse, missing_extra, unknown
from munchausen.redaction import is_secret
from munchausen.spec import MASK, SEEN, Field, Tree

GYMNAX = "gymnax/"
_LIMIT = "max_steps_in_episode"  # Among an environment's parameters.
_NO_LIMIT = 2**31 - 1
_LAST_OBSERVATION = "final_observation"
_NOT_METRICS = (_LAST_OBSERVATION, "discount", "terminated", "truncated")
_MINATAR_STICKINESS = 0.1


class EnvState(NamedTuple):
    """One copy of an environment, in the middle of an episode."""

    state: Tree
    key: Array
    last_action: Array  # It is repeated if actions are sticky.
    score: Array
    length: Array


class TracedStep(NamedTuple):
    """What one action led to. The fields mean what those of `envs.Step` do."""

    reward: Array
    terminated: Array
    truncated: Array
    successor: Tree
    observation: Tree
    returns: Array
    lengths: Array
    info: dict[str, Array]  # Its single numbers.


class JaxEnv:
    """One environment under this library's rules for spaces, masks and time limits. `vmap` makes a batch of it.

    Args:
        env: An environment with gymnax's interface.
        params: Its parameters.
        max_steps: Replaces the time limit in its parameters.
        use_masks: Whether to keep to an action mask in its observations.
        is_minatar: Whether to play by the rules of the original MinAtar.
    """

    def __init__(self, env: Any, params: Any, max_steps: int | None, *, use_masks: bool, is_minatar: bool) -> None:
        self.env = env
        # What a resume compares, as a change to any of it would change the task.
        self.settings = {"the environment's parameters": _parameter_values(params) or params}
        self.settings |= {type(layer).__name__: getattr(layer, "__dict__", None) for layer in layers_of(env)}
        self.notes = []
        self._stickiness = _MINATAR_STICKINESS * is_minatar
        observations = _gymnasium_space(env.observation_space(params))
        own_limit = getattr(params, _LIMIT, None)
        if is_minatar:
            self.notes.append("MinAtar's own rules apply: sticky actions, and a time limit only in Freeway.")
            observations = gymnasium.spaces.Box(0, 1, observations.shape, bool)  # type: ignore[arg-type]
            own_limit = own_limit if env.name.startswith("Freeway") else None
        self.time_limit = max_steps or (int(own_limit) if own_limit else None)

        masked = use_masks and mask_key(observations) is not None and len(observations) > 1  # type: ignore[arg-type]
        actions = _gymnasium_space(env.action_space(params))
        if masked:
            self.notes.append("Action masks come from its observation.")
            seen, mask = split_mask(observations)  # type: ignore[arg-type]
            seen = gymnasium.spaces.Dict(seen) if isinstance(seen, dict) else seen
            observations = gymnasium.spaces.Dict({SEEN: seen, MASK: gymnasium.spaces.MultiBinary(mask.shape[0])})
        self.spec = dataclasses.replace(read_spaces(observations, actions), masked=masked)

        # The older interface returns one `done` for both kinds of ending, and loses the last observation. So its own
        # limit is put out of reach, and episodes are cut here.
        tells_truncation = self._count_results(params) == 6
        self._cut_at = None if tells_truncation and hasattr(params, _LIMIT) else self.time_limit
        if hasattr(params, _LIMIT):
            params = _replaced(params, {_LIMIT: (tells_truncation and self.time_limit) or _NO_LIMIT})
        elif not tells_truncation:
            self.notes.append("Each `done` counts as a termination, as the environment does not tell a time limit.")
        self._params = params
        jax.eval_shape(lambda key: self.step(self.reset(key)[0], self._blank_action), jax.random.key(0))

    def reset(self, key: Array) -> tuple[EnvState, Tree]:
        """The start of an episode, and its first observation."""
        key, reset_key = jax.random.split(key)
        observation, state = self.env.reset(reset_key, self._params)
        # A Python number would change its type at the first step, which a compiled loop does not allow.
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.asarray(leaf).dtype), state)
        return EnvState(state, key, self._blank_action, jnp.float32(0), jnp.int32(0)), self._observed(observation)

    def step(self, before: EnvState, action: Array) -> tuple[EnvState, TracedStep]:
        """Takes one action. If that ends the episode, the new state is the next episode's first."""
        key, step_key, sticky_key, reset_key = jax.random.split(before.key, 4)
        if self._stickiness:
            action = jnp.where(jax.random.bernoulli(sticky_key, self._stickiness), before.last_action, action)
        observation, state, reward, *endings, info = self.env.step(
            step_key, before.state, self._own(action), self._params
        )
        if len(endings) == 2 and _LAST_OBSERVATION not in info:
            raise InputError(
                f"The environment's step must give an episode's last observation as info[{_LAST_OBSERVATION!r}]."
            )
        successor = self._observed(info.get(_LAST_OBSERVATION, observation))
        observation = self._observed(observation)
        reward = _single("reward", reward, jnp.float32)
        terminated = _single("terminated", endings[0], bool)
        truncated = _single("truncated", endings[1], bool) if len(endings) == 2 else jnp.array(False)
        state = jax.tree.map(lambda old, new: jnp.asarray(new, old.dtype), before.state, state)

        length = before.length + 1
        if self._cut_at:
            is_cut = length >= self._cut_at
            fresh, first = self.reset(reset_key)
            pairs = (fresh.state, first), (state, observation)
            state, observation = jax.tree.map(functools.partial(jnp.where, is_cut), *pairs)
            truncated |= is_cut
        score = before.score + reward
        goes_on = ~(terminated | truncated)
        after = EnvState(state, key, action, jnp.where(goes_on, score, 0), length * goes_on)
        return after, TracedStep(
            reward, terminated, truncated, successor, observation, score, length, _numbers_in(info)
        )

    def is_in_range(self, observations: Tree) -> Array:
        """Whether the Discrete parts of these observations keep to their spaces. One-hot vectors would hide others."""
        pairs = zip(self.spec.fields, jax.tree.leaves(observations), strict=True)
        checks = [
            (np.asarray(each.low) <= part) & (part <= np.asarray(each.high)) for each, part in pairs if each.categorical
        ]
        return jnp.array([check.all() for check in checks]).all()

    @property
    def _blank_action(self) -> Array:
        return jnp.zeros(self.spec.num_actions, jnp.float32) if self.spec.continuous else jnp.int32(0)

    def _own(self, action: Array) -> Array:
        """An agent's action, as the environment takes it."""
        spec = self.spec
        if spec.continuous:
            return action.reshape(spec.continuous.shape)
        if spec.choices:
            return jnp.asarray(spec.codes, jnp.int32)[action].reshape(spec.choices.shape)
        return action + spec.first_action

    def _observed(self, observation: Tree) -> Tree:
        if self.spec.masked:
            observation = dict(zip((SEEN, MASK), split_mask(observation), strict=True))
        return _as_declared(self.spec.observation, observation)

    def _count_results(self, params: Any) -> int:
        def first_step(key: Array) -> tuple:
            return tuple(self.env.step(key, self.env.reset(key, params)[1], self._own(self._blank_action), params))

        count = len(jax.eval_shape(first_step, jax.random.key(0)))
        if count not in (5, 6):
            raise InputError("The environment's step must return (obs, state, reward, terminated, truncated, info).")
        return count


def is_jax_environment(made: Any) -> bool:
    """Whether it has gymnax's interface, or is a pair of such an environment and its parameters."""
    env = made[0] if isinstance(made, tuple) and len(made) == 2 else made
    has_methods = all(callable(getattr(env, name, None)) for name in ("reset", "step", "observation_space"))
    return has_methods and not isinstance(env, type) and (env is not made or hasattr(env, "default_params"))


def with_parameters(made: Any) -> tuple[Any, Any]:
    return made if isinstance(made, tuple) else (made, made.default_params)


def layers_of(env: Any) -> list[Any]:
    """The wrappers from the outside in, and then the environment itself."""
    inner = [value for value in getattr(env, "__dict__", {}).values() if is_jax_environment(value)]
    return [env, *layers_of(with_parameters(inner[0])[0])] if inner else [env]


def as_function(given: Any) -> Any:
    """A function that gives this JAX environment, which has no state and so needs no copies. Any other is returned."""
    if not is_jax_environment(given):
        return given
    env, params = with_parameters(given)

    def make(**changes: Any) -> tuple:
        for name in changes.keys() - _parameter_values(params).keys():
            raise unknown("parameter in Environment.kwargs", name, _parameter_values(params))
        return env, _replaced(params, changes)

    make.__name__ = type(layers_of(env)[-1]).__name__
    return make


def _parameter_values(params: Any) -> dict[str, Any]:
    return params._asdict() if hasattr(params, "_asdict") else dict(getattr(params, "__dict__", {}))


def _replaced(params: Any, changes: dict[str, Any]) -> Any:
    if not changes:
        return params
    return params._replace(**changes) if hasattr(params, "_replace") else dataclasses.replace(params, **changes)


def gymnax_maker(name: str) -> Callable[..., tuple]:
    """The function that makes one of gymnax's environments and its parameters. It takes either's arguments."""
    try:
        import gymnax
    except ModuleNotFoundError as error:
        raise missing_extra(name, "gymnax") from error
    module, _, name = name.rpartition(":")
    if module:
        import_or_refuse(module, f"No module {module!r} for {name!r} in the working directory.")
    own_name = name.removeprefix(GYMNAX)
    if own_name not in gymnax.registered_envs:
        known = [GYMNAX + each for each in gymnax.registered_envs]
        raise unknown("environment", name, known, f"gymnax has {', '.join(gymnax.registered_envs)}.")

    def make(**arguments: Any) -> tuple:
        fields = [*_parameter_values(gymnax.make(own_name)[1])]
        changes = {name: arguments.pop(name) for name in fields if name in arguments}
        try:
            env, params = gymnax.make(own_name, **arguments)
        except TypeError as error:
            raise InputError(
                f"Environment.kwargs: {error}. The parameters of {name} are {', '.join(fields)}."
            ) from None
        return env, _replaced(params, changes)

    return make


def _gymnasium_space(space: Any) -> gymnasium.Space:
    """The space of that meaning in Gymnasium. A library's spaces are known by their attributes alone."""
    if isinstance(space, gymnasium.Space):
        return space
    parts = getattr(space, "spaces", None)
    if isinstance(parts, Mapping):
        return gymnasium.spaces.Dict({name: _gymnasium_space(part) for name, part in parts.items()})
    if parts is not None:
        return gymnasium.spaces.Tuple(map(_gymnasium_space, parts))
    if hasattr(space, "n") and not getattr(space, "shape", ()):
        return gymnasium.spaces.Discrete(int(space.n))
    if not hasattr(space, "low"):
        raise InputError(f"A JAX environment's spaces must be Discrete, Box, Dict or Tuple, not {space!r:.200}.")
    dtype = np.dtype(space.dtype if np.dtype(space.dtype).itemsize <= 2 else np.float32)
    low, high = (np.broadcast_to(np.asarray(end, dtype), space.shape) for end in (space.low, space.high))
    return gymnasium.spaces.Box(low, high, dtype=dtype.type)


def _as_declared(fields: Tree, observation: Tree) -> Tree:
    """The observation in the structure and the types of its space."""
    if isinstance(fields, dict):
        if not (isinstance(observation, Mapping) and fields.keys() <= observation.keys()):
            raise InputError(f"An observation must be a dict with the keys {[*fields]}.")
        return {name: _as_declared(part, observation[name]) for name, part in fields.items()}
    if not isinstance(fields, Field):
        return tuple(map(_as_declared, fields, observation))
    array = jnp.asarray(observation, fields.dtype)
    if array.squeeze().shape != tuple(size for size in fields.shape if size != 1):
        raise InputError(f"An observation has shape {array.shape}, but its space says {fields.shape}.")
    return array.reshape(fields.shape)


def _single(name: str, value: Any, dtype: Any) -> Array:
    if jnp.size(value) != 1:
        raise InputError(f"The environment's {name} must be a single value, not one of shape {jnp.shape(value)}.")
    return jnp.asarray(value, dtype).reshape(())


def _numbers_in(info: Mapping[str, Any]) -> dict[str, Array]:
    return {
        name: jnp.asarray(value, jnp.float32).reshape(())
        for name, value in info.items()
        if isinstance(value, Array) and value.size == 1 and name not in _NOT_METRICS and not is_secret(name, 0.0)
    }
