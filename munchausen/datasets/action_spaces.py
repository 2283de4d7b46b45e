"""Infers the action space of a data set that has no environment. A code is what the data calls a discrete action."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from munchausen.datasets.episodes import ACTIONS, Episodes
from munchausen.datasets.masks import logged_masks
from munchausen.errors import InputError, listed
from munchausen.spec import Field, Spec

Kind = Literal["discrete", "continuous"]
# A code is a number or a text, or a tuple of numbers where an action has several columns.
Codes = tuple[int | float | str | tuple[int | float, ...], ...]

ROUNDING = 1e-3  # An action that exceeds [−1, 1] by no more than this, once scaled, is clipped silently.
_MOST_CODES = 100_000


def infer_actions(episodes: Episodes, given: Kind | Codes | None, needed: Kind | None) -> tuple[Spec, str]:
    """The action space as a spec without observations, and in words what decided its kind.

    `given` is Dataset.actions, and `needed` the kind of action that the agent takes, if it takes only one.
    """
    actions = episodes.columns[ACTIONS][episodes.step_rows()]
    declared = episodes.origin.spec
    if isinstance(given, tuple):
        return _with_codes(given, declared), "Dataset.actions says"
    if episodes.action_names:
        if "continuous" in (given, needed):
            raise InputError(f"The data's actions are texts, so they are discrete: {listed(episodes.action_names)}.")
        return Spec(None, len(episodes.action_names), action_codes=episodes.action_names), "they are texts"
    if given:
        kind, reason = given, "Dataset.actions says"
    elif declared:
        kind, reason = _kind_of(declared), "the data set says"
    else:
        kind, reason = _kind_from_values(actions, needed)

    if declared and kind != _kind_of(declared):
        declared = None
    if kind == "continuous":
        return declared or _continuous(actions), reason
    masks = logged_masks(episodes).masks
    if masks is not None:  # A mask has a place for every action, logged or not.
        return declared or Spec(None, masks[0].size), reason
    # Only logged actions are kept: any other would have an untrained value, which a greedy policy might prefer.
    codes = _logged_codes(actions)
    if declared and codes != tuple(declared.codes):
        return Spec(None, len(codes), action_codes=codes), reason
    return _with_codes(codes, declared), reason


def _kind_of(spec: Spec) -> Kind:
    return "continuous" if spec.continuous else "discrete"


def _logged_codes(actions: np.ndarray) -> Codes:
    """The distinct actions, in rising order."""
    distinct = _distinct(actions)[0]
    if len(distinct) > _MOST_CODES:
        raise InputError(f"The data has {len(distinct):,} distinct actions, which are too many to be discrete.")
    return tuple(map(_as_code, distinct))


def code_indices(actions: np.ndarray, codes: Sequence[Any], names: Sequence[str] | None = None) -> np.ndarray:
    """Each action's index in `codes`, or −1 if it is not there. With `names`, the actions are indices into those."""
    if names:
        return np.array([codes.index(name) if name in codes else -1 for name in names], np.int32)[actions.ravel()]
    distinct, inverse = _distinct(actions)
    # Fractions are compared as the data stores them.
    stored = np.array(codes, np.float32 if actions.dtype.kind == "f" else None).reshape(len(codes), -1)
    places = {tuple(code): place for place, code in enumerate(stored.tolist())}
    return np.array([places.get(tuple(action), -1) for action in distinct.tolist()], np.int32)[inverse]


def check_given(given: Kind | Codes | None, spec: Spec, owner: str) -> None:
    """Refuses a Dataset.actions that contradicts the `spec` of the environment, which `owner` names."""
    if given is None or given == _kind_of(spec) or (not spec.continuous and given == tuple(spec.codes)):
        return
    has = "continuous actions" if spec.continuous else f"the discrete actions {listed(spec.codes)}"
    raise InputError(f"Dataset.actions does not fit {owner}, which has {has}. Unbind it, or train with --env none.")


def _kind_from_values(actions: np.ndarray, needed: Kind | None) -> tuple[Kind, str]:
    if (actions % 1 != 0).any():
        if needed == "discrete":
            raise InputError(
                "This agent needs discrete actions, and the data's have fractions. For continuous ones there are bc, "
                "td3_bc, iql, dt and others. If they are a few fixed values, bind Dataset.actions = 'discrete'."
            )
        return "continuous", "they have fractions"
    is_single = actions.size == len(actions)
    if is_single and needed != "continuous":
        if actions.dtype.kind != "f":
            return "discrete", "they are integers"
        distinct = np.unique(actions)
        if np.array_equal(distinct, np.arange(len(distinct))):
            return "discrete", "they count from 0"
    if needed:
        return needed, "the agent needs"
    values = listed(map(_as_code, _distinct(actions)[0][:4]))
    raise InputError(
        f"The data's actions are whole numbers, such as {values}, which may be codes or amounts. "
        "Bind Dataset.actions = 'discrete' or 'continuous'."
    )


def _with_codes(codes: Codes, declared: Spec | None) -> Spec:
    if declared and not declared.continuous and codes == tuple(declared.codes):
        return declared
    first = codes[0]
    if isinstance(first, int) and first <= 0 and codes == tuple(range(first, first + len(codes))):
        return Spec(None, len(codes), first)
    return Spec(None, len(codes), action_codes=codes)


def _continuous(actions: np.ndarray) -> Spec:
    """Bounds of [−1, 1] if the actions fit them and take both signs. Otherwise none, and `fit` uses their range.

    An action that never changes its sign, such as a throttle, must not be given a negative half that was never tried.
    """
    has_both_signs = ((actions.min(0) < 0) & (actions.max(0) > 0)).all()
    bounds = (-1.0, 1.0) if abs(actions).max() <= 1 + ROUNDING and has_both_signs else (-np.inf, np.inf)
    return Spec(None, actions[0].size, continuous=Field(actions.shape[1:] or (1,), "float32", *bounds))


def _distinct(actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct actions [count, numbers], and which of them each row has."""
    rows = actions.reshape(len(actions), -1)
    if rows.shape[1] == 1:  # Sorting numbers is far quicker than sorting rows.
        distinct, inverse = np.unique(rows[:, 0], return_inverse=True)
        return distinct[:, None], inverse
    distinct, inverse = np.unique(rows, axis=0, return_inverse=True)
    return distinct, inverse.ravel()


def _as_code(action: np.ndarray) -> Any:
    # Going through `str` turns the float32 nearest to 0.1 into 0.1, and not into 0.10000000149.
    numbers = [int(number) if number % 1 == 0 else float(str(number)) for number in action]
    return numbers[0] if len(numbers) == 1 else tuple(numbers)
