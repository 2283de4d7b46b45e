"""What each key of a dict of arrays stands for, under the names that libraries and people usually give it."""

import dataclasses
import re
from collections.abc import Collection, Mapping
from dataclasses import field
from typing import Any

import numpy as np

from munchausen.datasets.episodes import ACTIONS, OBSERVATIONS, REWARDS
from munchausen.envs.masks import MASK_KEYS
from munchausen.errors import InputError, brief
from munchausen.spec import Tree

# The roles that a key can have, besides OBSERVATIONS, ACTIONS and REWARDS.
NEXT = "next_observations"
MASKS, NEXT_MASKS = "action_masks", "next_action_masks"
TERMINALS, TIMEOUTS = "terminals", "timeouts"
DONES = "dones"  # An end of either kind, which counts as a termination unless something says otherwise.
LASTS, FIRSTS = "episode_terminals", "episode_starts"  # They say where episodes are, but not how they end.
IDS, TIMES = "episode_id", "step"
PROPENSITIES = "propensities"  # The probability with which the logging policy took each action.
SPLITS = "indices"

_INFOS = "infos/"
# The keys that can fill each role. If the data has several of them, the first in the list is read.
NAMES = {
    OBSERVATIONS: [OBSERVATIONS, "observation", "obs", "states", "state"],
    ACTIONS: [ACTIONS, "action", "acts", "act"],
    REWARDS: [REWARDS, "reward", "rews", "rew"],
    NEXT: [NEXT, "next_observation", "next_obs", "new_obs"],
    PROPENSITIES: [
        *(PROPENSITIES, "propensity", "propensity_score", "pscore"),
        *("action_prob", "action_probability", "behaviour_prob", "behavior_prob", "logging_prob", "p_action"),
    ],
    MASKS: [*MASK_KEYS, *(_INFOS + key for key in MASK_KEYS), "legal_actions", "valid_actions"],
    NEXT_MASKS: [f"next_{key}" for key in MASK_KEYS],
    TERMINALS: [TERMINALS, "terminations", "terminated", "terminal", "terminateds", "termination", "is_terminal"],
    TIMEOUTS: [
        *(TIMEOUTS, "truncations", "truncated", "timeout", "truncateds", "truncation", "trunc"),
        *("TimeLimit.truncated", f"{_INFOS}TimeLimit.truncated"),
    ],
    DONES: [DONES, "done", "is_done"],
    LASTS: [LASTS, "episode_terminal", "episode_ends", "episode_end"],
    FIRSTS: [FIRSTS, "episode_start", "is_first"],
    IDS: [
        *(IDS, "episode_ids", "episode", "episodes", "episode_index", "episode_idx", "eps_id", "ep_id"),
        *("trajectory_id", "trajectory_ids", "trajectory", "traj_id", "traj_ids"),
    ],
    TIMES: [TIMES, "steps", "t", "timestep", "timesteps", "time_step", "step_index", "episode_step"],
}
# A table's column has one of these roles by its name, if no other column has one of the names above.
LOOSE_NAMES = {
    ACTIONS: ["arm", "item_id"],
    REWARDS: ["click"],
    TIMES: ["time", "timestamp", "datetime", "date"],
}
ROLES = {name: role for role, names in NAMES.items() for name in names}

# An unrecognised key may mark episodes if it has one of the _MARKING_WORDS and none of the _OTHER_WORDS.
_MARKING_WORDS = re.compile(
    r"episode\w*|ep|eps|traj\w*|rollouts?|sessions?|ids?|idx|index|indices|dones?|termin\w+|trunc\w*|trials?|runs?|games?|match|over|timeouts?|"
    r"resets?|firsts?|lasts?|starts?|ends?|boundar\w+|lengths?|discounts?|masks?|continues?|step|timestep"
)
_OTHER_WORDS = re.compile(r"returns?|rewards?|scores?|actions?|obs|observations?")


@dataclasses.dataclass
class NamedArrays:
    """A dict of arrays whose keys have been matched to roles, such as TERMINALS or NEXT."""

    arrays: dict[str, Tree] = field(default_factory=dict)  # By role.
    keys: dict[str, str] = field(default_factory=dict)  # What the data calls each role.
    left_out: list[str] = field(default_factory=list)
    suspects: dict[str, Any] = field(default_factory=dict)  # Those of the keys left out that may mark episodes.


def match_keys(given: Mapping[Any, Any], ignored: Collection[str], *, is_episode: bool = False) -> NamedArrays:
    """Finds the array for each role. The `ignored` keys are left out unread.

    A tuple of observations holds the parts of a Tuple space. But if the rewards are a tuple of the same length,
    as `zip(*steps)` gives, it holds one observation for each step.
    """
    if not isinstance(given, Mapping):
        raise InputError("A list must hold a dict of arrays for each episode.")
    values = _with_infos_flattened(given)
    named = NamedArrays()
    lengths = [shape_of(values[key])[:1] for key in (*NAMES[REWARDS], *NAMES[ACTIONS]) if key in values]
    steps = lengths[0][0] if lengths and lengths[0] else -1
    for role, names in NAMES.items():
        if role == NEXT:  # A simulator's `next_states` may be kept beside the observations, and are not theirs.
            names = [*names, f"next_{named.keys.get(OBSERVATIONS)}"]
        present = [key for key in names if key in values and key not in ignored]
        if role in (LASTS, FIRSTS, IDS, TIMES, PROPENSITIES):  # These names may also hold a total, or a list of rows.
            present = [key for key in present if shape_of(values[key]) in ((steps,), (steps, 1))]
        if role == TIMES:
            present = [key for key in present if np.asarray(values[key][:1]).dtype.kind in "iuf"]
        if present:
            named.keys[role] = present[0]
    _check_required(named.keys, given)
    # Outside D4RL's layout, the libraries that call their only flag "terminal" set it at time limits too.
    is_only_flag = named.keys.get(TERMINALS) == "terminal" and not named.keys.keys() & {TIMEOUTS, DONES}
    if is_only_flag and named.keys[OBSERVATIONS] != OBSERVATIONS:
        named.keys[DONES] = named.keys.pop(TERMINALS)

    tuple_of_steps = steps if isinstance(values[named.keys.get(REWARDS, named.keys[ACTIONS])], tuple) else -1
    for role, key in named.keys.items():
        if role == IDS:
            named.arrays[role] = np.asarray(values[key][:])
        elif role in (OBSERVATIONS, NEXT):
            named.arrays[role] = _numeric_parts(key, values[key], tuple_of_steps, named.left_out)
            if named.arrays[role] is None:
                raise InputError(f"Its {key} are only text, and agents need numbers.")
        elif role in (TERMINALS, TIMEOUTS, DONES) and is_episode and getattr(values[key], "shape", None) == ():
            named.arrays[role] = (np.arange(steps) == steps - 1) & bool(values[key][()])  # One flag for the episode.
        else:
            named.arrays[role] = _as_array(key, values[key])
    for key, value in values.items():
        if key not in named.keys.values():
            named.left_out.append(key)
            if key not in ignored and _may_mark_episodes(key):
                named.suspects[key] = value
    return named


def is_info(key: str) -> bool:
    return key.startswith(_INFOS)


def _check_required(keys: dict[str, str], given: Mapping[Any, Any]) -> None:
    missing = [role for role in (OBSERVATIONS, ACTIONS) if role not in keys]
    if REWARDS in keys and not keys.keys() & {TERMINALS, DONES, FIRSTS}:
        missing.append(TERMINALS)
    if missing:
        message = (
            f"It has no {' and no '.join(map(repr, missing))}. Its keys are: {brief(', '.join(map(str, given)), 200)}."
        )
        if missing == [TERMINALS]:
            message += " Values depend on which ends are terminations, so add those flags, even if all are False."
        raise InputError(message)


def _with_infos_flattened(given: Mapping[Any, Any]) -> dict[str, Any]:
    """Gives each entry of the infos a key of its own, whether they are a dict of arrays or a dict for each step."""
    values = {}
    for key, value in given.items():
        if key not in ("infos", "info"):
            values[str(key)] = value
        elif isinstance(value, Mapping):
            values |= {f"{_INFOS}{name}": part for name, part in value.items()}
        elif _is_list_of_dicts(value):
            names = dict.fromkeys(name for info in value for name in info)
            values |= {f"{_INFOS}{name}": _column_of(value, name) for name in names}
        elif value is not None:
            values[key] = value
    return values


def _is_list_of_dicts(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return is_list and len(value) > 0 and all(isinstance(item, Mapping) for item in value)


def _column_of(infos: Any, name: str) -> list:
    """One entry of each step's info. It is 0 at steps that lack it, as most lack Gym's flag for a time-out."""
    example = next(info[name] for info in infos if name in info)
    blank = np.zeros(shape_of(example), bool)
    return [info.get(name, blank) for info in infos]


def _may_mark_episodes(key: str) -> bool:
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", key)]
    if ROLES.get(key) in (TERMINALS, TIMEOUTS, DONES, LASTS, FIRSTS, IDS):
        return True
    return any(map(_MARKING_WORDS.fullmatch, words)) and not any(map(_OTHER_WORDS.fullmatch, words))


def shape_of(value: Any) -> tuple[int, ...]:
    """The shape of an array or of nested lists, or () if their rows differ in length."""
    try:
        return tuple(np.shape(value))
    except ValueError:
        return ()


def _numeric_parts(key: str, value: Any, steps: int, left_out: list[str]) -> Tree:
    """Observations without their text, whose keys are added to `left_out`. None if they hold nothing else."""
    if isinstance(value, Mapping) and value:
        parts = {name: _numeric_parts(f"{key}/{name}", part, steps, left_out) for name, part in value.items()}
        return {name: part for name, part in parts.items() if part is not None} or None
    if isinstance(value, tuple) and value and len(value) != steps:
        items = [_numeric_parts(f"{key}/{index}", part, steps, left_out) for index, part in enumerate(value)]
        return tuple(item for item in items if item is not None) or None
    if _is_text(value):
        left_out.append(key)
        return None
    return _as_array(key, value)


def _is_text(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and isinstance(value[0], str | bytes)
    kind = getattr(getattr(value, "dtype", None), "kind", "f")
    if kind not in "OSTU" or not shape_of(value):
        return False
    return _is_text(np.asarray(value[:1]).ravel().tolist())


def _as_array(key: str, value: Any) -> Any:
    """Checks for numbers with a row for each step. Vectors are loaded, and images stay in their file until needed."""
    is_array = isinstance(getattr(value, "dtype", None), np.dtype) and not hasattr(value, "iloc")
    try:
        array = value if is_array else np.asarray(value)
    except ValueError:
        raise InputError(f"Its {key} do not all have one shape.") from None
    if not array.shape or array.dtype.kind not in "biuf":
        message = f"Its {key} must be an array of numbers, with a row for each step."
        if key == OBSERVATIONS:
            message += " Observations with several parts are a dict of such arrays."
        raise InputError(message)
    return np.asarray(array[:]) if len(array.shape) <= 2 else array
