"""Any Gymnasium environment, stepped copy by copy."""

import contextlib
import dataclasses
import math
import numbers
import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np

from munchausen.envs import scores
from munchausen.envs.backend import Outcome
from munchausen.envs.masks import MaskInObservation, Source, mask_key, mask_source
from munchausen.envs.spaces import WithoutText, read_spaces
from munchausen.errors import InputError, MunchausenError, listed, missing_extra
from munchausen.redaction import is_secret
from munchausen.spec import MASK, Tree

# These wrappers are refused, as no checkpoint or export would hold their statistics. Each maps to an alternative.
_RUNNING_STATISTICS = {
    gymnasium.wrappers.NormalizeObservation: "Agent.normalize_observations does the same, and keeps its statistics",
    gymnasium.wrappers.NormalizeReward: "Agent.normalize_rewards scales them too, and keeps its statistics",
}
_MASK_PLACES = {"info": "its info", "observation": "its observation", "method": "its action_masks()"}
# The environments of these libraries are fixed by a seed and the actions, so they need no checksums.
_REPEATABLE = ("gymnasium", "minatar", "munchausen")
# An attribute that is larger or more deeply nested is assumed to be a constant table or a connection.
_MOST_ITEMS = 10_000
_MOST_DEPTH = 2


class CannotCopyError(InputError):
    """The environment opened once, and failed while another copy was open."""


class GymnasiumBackend:
    """Steps `count` environments from `make` one after the other, in the calling thread."""

    reseed_period = 1_000
    send = None

    def __init__(self, make: Callable[[], gymnasium.Env], count: int, *, use_masks: bool) -> None:
        with contextlib.closing(make()) as sample:
            masks = _check_environment(sample, use_masks)
        envs = _open_copies(make, count)
        if len({id(env.unwrapped) for env in (sample, *envs)}) <= count:
            raise InputError("The function that makes the environment must return a new one on each call.")
        self._layers = [_layers_of(env) for env in envs]
        self._envs = [MaskInObservation(env, masks) for env in envs] if masks else envs
        first = self._envs[0]
        layers = self._layers[0]
        self.spec = dataclasses.replace(read_spaces(first.observation_space, first.action_space), masked=bool(masks))
        self.classes: list[type] = [type(layer) for layer in layers]
        limits = (layer._max_episode_steps for layer in layers if isinstance(layer, gymnasium.wrappers.TimeLimit))
        self.time_limit = min(limits, default=None)
        self.frame_rate = first.metadata.get("render_fps") or 15

        *outer, scored = scores.scored_layers(layers)
        changing = [type(wrapper).__name__ for wrapper in outer if scores.may_change_rewards(wrapper)]
        self._meters = [scores.RewardMeter(scores.scored_layers(each)) for each in self._layers] if changing else []
        self.looks_inside_wrappers = bool(changing)
        self._has_monitor = scores.is_monitor(scored)
        self.notes = [f"Action masks come from {_MASK_PLACES[masks]}."] if masks else []
        if text := [name for layer in layers if isinstance(layer, WithoutText) for name in layer.left_out]:
            self.notes.append(f"Left out of the observations, as text: {listed(text)}.")
        if changing:
            self.notes.append(
                f"Scores are the rewards of {type(scored).__name__}, before any reshaping by {', '.join(changing)}, "
                "unless a wrapper takes several steps and does not add up their rewards. To score the reshaped "
                "rewards, add gymnasium.wrappers.RecordEpisodeStatistics as the last wrapper."
            )

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None) -> Tree:
        each_seed = [None] * len(rows) if seeds is None else seeds.tolist()
        starts = [self._envs[row].reset(seed=seed) for row, seed in zip(rows.tolist(), each_seed, strict=True)]
        return self.spec.pack([observation for observation, _ in starts])

    def step(self, actions: np.ndarray) -> Outcome:
        chosen = self.spec.to_environment(actions)
        steps = [env.step(action) for env, action in zip(self._envs, chosen, strict=True)]
        observation, reward, terminated, truncated, infos = zip(*steps, strict=True)
        self._infos = infos
        outcome = Outcome(
            self.spec.pack(observation),
            _as_scalars("reward", reward),
            _as_scalars("terminated", terminated),
            _as_scalars("truncated", truncated),
            score=np.array([meter.take()[-1][1] for meter in self._meters]) if self._meters else None,
        )
        if self._has_monitor or not any(infos):
            return outcome
        ended = np.flatnonzero(outcome.terminated | outcome.truncated).tolist()
        stated = {row: _stated_return(infos[row]) for row in ended}
        return outcome._replace(stated_returns={row: value for row, value in stated.items() if value is not None})

    def info_numbers(self, rows: np.ndarray) -> list[dict[str, float]]:
        return [_numbers_in(self._infos[row]) for row in rows.tolist()]

    def attributes(self, earlier: Mapping[str, int] | None = None) -> dict[str, int]:
        """It goes on from the checksums of any `earlier` rows."""
        return _checksums((layer for layers in self._layers for layer in layers), dict(earlier or {}))

    def render(self) -> np.ndarray:
        env = self._envs[0]
        if env.render_mode != "rgb_array":
            raise InputError("This environment cannot be filmed: it has no 'rgb_array' render mode.")
        try:
            picture = np.asarray(env.render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise missing_extra("Rendering", "video") from error
        return picture if picture.dtype == np.uint8 else (picture * 255).astype(np.uint8)

    def close(self) -> None:
        for env in self._envs:
            env.close()


def _layers_of(env: gymnasium.Env) -> list[gymnasium.Env]:
    """The wrappers from the outside in, and then the environment itself."""
    layers = [env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    return layers


def _open_copies(make: Callable[[], gymnasium.Env], count: int) -> list[gymnasium.Env]:
    envs = [make()]
    try:
        while len(envs) < count:
            envs.append(make())
    except Exception as error:
        for env in envs:
            env.close()
        if isinstance(error, MunchausenError):
            raise
        raise cannot_copy(len(envs), error) from error
    return envs


def cannot_copy(open_copies: int, error: Exception) -> CannotCopyError:
    return CannotCopyError(
        f"The environment fails to open while {open_copies} other copy(s) of it are open "
        f"({type(error).__name__}: {error}). Training uses Runner.num_envs copies, and evaluation as many again. Bind "
        f"Runner.num_envs = {open_copies}, Runner.evaluation_steps = 0 and Runner.evaluation_episodes = 0, "
        "and score the run afterwards with `munchausen evaluate`."
    )


def _as_scalars(name: str, values: tuple) -> np.ndarray:
    """An array [environments] of each one's reward, `terminated` or `truncated`, as `name` says."""
    try:
        return np.array(values, np.float64 if name == "reward" else bool).reshape(len(values))
    except (TypeError, ValueError):
        odd = next((value for value in values if not isinstance(value, numbers.Real | np.bool_)), values[0])
        advice = " A wrapper in Environment.wrappers can combine several into one." if name == "reward" else ""
        raise InputError(f"The environment's {name} must be a single value, not {odd!r:.200}.{advice}") from None


def _stated_return(info: dict) -> float | None:
    """The return in `info["episode"]`, as environments that keep their own score give it."""
    episode = info.get("episode")
    stated = episode.get("r") if isinstance(episode, Mapping) else None
    return None if stated is None or np.size(stated) != 1 else float(np.asarray(stated).item())


def _numbers_in(info: dict) -> dict[str, float]:
    """The finite numbers and flags in an `info`, but for any under the name of a secret."""
    found = {}
    for name, given in info.items():
        value = given.item() if isinstance(given, np.ndarray) and given.size == 1 else given
        is_number = isinstance(value, numbers.Real | np.bool_) and math.isfinite(value)
        # A long whole number may be a key, and is judged as text would be. A flag such as `has_key` cannot be one.
        as_secret = str(value) if isinstance(value, numbers.Integral) and int(value) >= 1_000 else value
        if is_number and isinstance(name, str) and not is_secret(name, as_secret):
            found[name] = float(value)
    return found


def _check_mask_is_of_outer_actions(env: gymnasium.Env) -> None:
    for layer in _layers_of(env):
        if hasattr(layer, "action_masks"):
            return
        if isinstance(layer, gymnasium.ActionWrapper):
            raise InputError(
                f"{type(layer).__name__} changes the actions, so the action_masks() beneath it is of other ones. "
                "Give that wrapper an action_masks() of its own, or bind Environment.action_mask = False."
            )


def _check_environment(env: gymnasium.Env, use_masks: bool) -> Source | None:
    """Takes one step, to refuse a faulty environment before a run starts. Returns the source of its masks."""
    for layer in _layers_of(env):
        for kind, instead in _RUNNING_STATISTICS.items():
            if isinstance(layer, kind) and layer.update_running_mean:  # type: ignore[attr-defined]
                raise InputError(
                    f"{kind.__name__} keeps running statistics that no checkpoint or export would hold, so the agent "
                    f"would later see other numbers than it learnt on. Remove that wrapper: {instead}."
                )
    spec = read_spaces(env.observation_space, env.action_space)
    start: tuple = env.reset(seed=0)
    if not (isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict)):
        raise InputError("The environment's reset must return (observation, info).")
    spec.pack([start[0]])

    use_masks = use_masks and not spec.continuous
    masks = mask_source(env, start[1]) if use_masks else None
    action = spec.action_range()[0] if spec.continuous else np.zeros(1, int)
    if masks == "method":
        _check_mask_is_of_outer_actions(env)
    if masks:
        action[0] = MaskInObservation(env, masks).with_mask(start[0], start[1])[MASK].argmax()
    step: tuple = env.step(spec.to_environment(action)[0])
    if not isinstance(step, tuple | list) or len(step) != 5 or not isinstance(step[4], dict):
        raise InputError("The environment's step must return (observation, reward, terminated, truncated, info).")
    spec.pack([step[0]])
    spec.check_precision([start[0], step[0]])
    for name, value in zip(("reward", "terminated", "truncated"), step[1:4], strict=True):
        _as_scalars(name, (value,))
    if use_masks and mask_key(step[4]) and not masks:
        raise InputError("The environment's step gives an action_mask, so its reset must give one too.")
    return masks


def _checksums(layers: Iterable[gymnasium.Env], found: dict[str, int]) -> dict[str, int]:
    """A checksum of each `Class.attribute` of the user's layers, to tell whether replayed actions restored them."""
    for layer in layers:
        if type(layer).__module__.partition(".")[0] in _REPEATABLE:
            continue
        for name, value in vars(layer).items():
            if name != "step" and not is_secret(name, value):
                label = f"{type(layer).__name__}.{name}"
                found[label] = zlib.crc32(repr(_numbers(value, _MOST_DEPTH)).encode(), found.get(label, 0))
    return found


def _numbers(value: Any, depth: int) -> Any:
    """The numbers within a value. Text is left out, as it may name a temporary folder that differs each time."""
    if isinstance(value, int | float | np.number | np.bool_):
        return value
    if isinstance(value, np.ndarray):
        return zlib.crc32(value.tobytes()) if value.size <= _MOST_ITEMS and not value.dtype.hasobject else None
    if not depth or isinstance(value, gymnasium.Env | gymnasium.Space | type) or callable(value):
        return None
    items = value if isinstance(value, Mapping) else getattr(value, "__dict__", None)
    if items is not None and len(items) <= _MOST_ITEMS:
        return [_numbers(item, depth - 1) for name, item in items.items() if not is_secret(str(name), item)]
    if isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS:
        return [_numbers(item, depth - 1) for item in value]
    return None
