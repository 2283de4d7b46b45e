"""Checks episodes against an environment's spaces, or works out spaces for them."""

import copy
import dataclasses
from typing import NamedTuple

import jax
import numpy as np

from munchausen.columns import recoded
from munchausen.datasets import action_spaces
from munchausen.datasets.action_spaces import ROUNDING, Codes, Kind
from munchausen.datasets.episodes import ACTIONS, OBSERVATIONS, Episodes
from munchausen.datasets.masks import fit_masks, has_mask_part, logged_masks
from munchausen.envs.masks import split_mask
from munchausen.errors import InputError, brief, listed
from munchausen.spec import MASK, SEEN, Field, Spec, Tree

_MOST_CLASSES = 100_000
_USUAL_OFFSET = 1e-3  # TD3+BC adds this to each deviation.
_ROUNDING_NOISE = 1e-6  # A number that varies by less than this share of its size counts as a constant.


class Fitted(NamedTuple):
    """The spaces, and the columns as networks take them: actions count from 0, or lie in [−1, 1]."""

    episodes: Episodes
    spec: Spec
    observations: Tree
    actions: np.ndarray
    notes: list[str]


def infer_spec(episodes: Episodes, given: Kind | Codes | None, needed: Kind | None) -> tuple[Spec, str]:
    """The spaces that the data states, or else that its values suggest, and what decided the kind of action.

    `given` is Dataset.actions, and `needed` the kind that the agent takes, if it takes only one.
    """
    spec, reason = action_spaces.infer_actions(episodes, given, needed)
    if episodes.origin.spec:
        fields = episodes.origin.spec.observation
    else:
        rows = episodes.step_rows()
        fields = jax.tree.map(lambda array: _inferred_field(array, rows), episodes.columns[OBSERVATIONS])
    if episodes.observation_columns:
        fields = dataclasses.replace(fields, columns=episodes.observation_columns)
    masked = logged_masks(episodes).masks is not None and not spec.continuous
    if masked:
        seen = split_mask(fields)[0] if has_mask_part(fields) else fields
        fields = {SEEN: seen, MASK: Field((spec.num_actions,), "bool", 0, 1)}
    return dataclasses.replace(spec, observation=fields, masked=masked), reason


def fit(episodes: Episodes, spec: Spec, owner: str, reason: str, *, clip_actions: bool) -> Fitted:
    """Checks the episodes against `spec`, and converts their columns to what networks take.

    Messages name the spec's `owner`, and give `reason` as what decided the kind of action.
    """
    rows = episodes.step_rows()
    logged = logged_masks(episodes)
    observations = fit_observations(episodes, spec, owner)

    actions = episodes.columns[ACTIONS].reshape(episodes.size + 1, -1)
    if actions.shape[1] != (spec.num_actions if spec.continuous else np.size(spec.codes[0])):
        kind = f"are {spec.num_actions}" if spec.continuous else f"are discrete: {listed(spec.codes)}"
        raise InputError(f"The data's actions are {actions.shape[1]} number(s) each, and those of {owner} {kind}.")
    if spec.continuous and episodes.action_names:
        raise InputError(f"The actions of {owner} are continuous, and the data's are texts.")
    if spec.continuous:
        spec = spec if spec.continuous.is_bounded.all() else _with_data_bounds(spec, actions[rows])
        actions = _fit_continuous(spec, actions, episodes, owner, clip_actions)
    else:
        actions = _fit_discrete(spec, actions, episodes, owner)
    notes = _describe_actions(spec, actions[rows], reason)

    if spec.masked:
        masks = fit_masks(episodes, actions, spec.num_actions)
        observations = {SEEN: observations, MASK: masks.legal}
        episodes = copy.copy(episodes)  # A sweep fits the same episodes again, perhaps without masks.
        episodes.has_final = masks.has_final
        notes += masks.notes
    elif logged.masks is not None:
        notes.append(f"The data's {logged.key!r} is not used as a mask, as this run's actions have none.")
    return Fitted(episodes, spec, observations, actions, notes)


def fit_observations(episodes: Episodes, spec: Spec, owner: str) -> Tree:
    """What the network sees of the data's observations, as the `spec` of `owner` has them."""
    rows = episodes.step_rows()
    fields = spec.seen(spec.observation)
    # With Environment.action_mask = False, a mask inside the observation is an ordinary input of the network.
    observations = episodes.columns[OBSERVATIONS] if has_mask_part(fields) else logged_masks(episodes).seen
    columns = episodes.observation_columns
    wanted_columns = getattr(fields, "columns", None)
    if columns and wanted_columns and columns != wanted_columns:
        observations = recoded(observations, episodes.observed_rows(), columns, wanted_columns)
    elif columns and not wanted_columns and (texts := [each.name for each in columns if each.is_text]):
        raise InputError(f"The observations of {owner} are numbers, and the data has text in {listed(texts)}.")
    shapes = jax.tree.map(lambda array: _Shape(array.shape[1:]), observations)
    wanted = jax.tree.map(lambda field: _Shape(field.shape), fields)
    if shapes != wanted:
        raise InputError(
            f"The data's observations have the shape {brief(shapes)}, and those of {owner} {brief(wanted)}."
        )
    return jax.tree.map(lambda field, array: _fit_array(field, array, rows, owner), fields, observations)


def standardised(spec: Spec, observations: Tree, rows: np.ndarray, offset: float | None) -> Spec:
    """Gives each vector of floats its mean over `rows`, and its deviation plus Dataset.deviation_offset."""

    def with_statistics(field: Field, array: np.ndarray) -> Field:
        if field.is_image or array.dtype.kind != "f":
            return field
        values = array[rows]
        mean, deviation = values.mean(0, np.float64), values.std(0, np.float64)
        # A fixed offset would drown a number that is logged in small units.
        is_small = (offset is None) & (deviation / 10 < _USUAL_OFFSET) & (deviation > _ROUNDING_NOISE * abs(mean))
        deviation = deviation + np.where(is_small, deviation / 10, offset or _USUAL_OFFSET)
        # Such a number may also be mere noise around 0, and then a real value must not swamp the network.
        is_clipped = bool(is_small.any())
        return dataclasses.replace(field, mean=mean.tolist(), deviation=deviation.tolist(), is_clipped=is_clipped)

    return dataclasses.replace(spec, observation=jax.tree.map(with_statistics, spec.observation, observations))


class _Shape:
    """A shape that ignores axes of size 1 when compared, as files often have one where spaces have none."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._squeezed = [size for size in shape if size != 1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Shape) and self._squeezed == other._squeezed

    def __repr__(self) -> str:
        return str(self._shape)


def _fit_array(field: Field, array: np.ndarray, rows: np.ndarray, owner: str) -> np.ndarray:
    array = array.reshape(len(array), *field.shape)
    with np.errstate(invalid="ignore"):
        cast = array.astype(field.dtype, copy=False)
    if cast.dtype.kind != "f" and cast is not array and not np.array_equal(cast, array):
        raise InputError(
            f"The observations of {owner} are {field.dtype}, and the data's {array.dtype} ones do not fit."
        )
    low, high = field.bounds
    if field.categorical and ((cast[rows] < low) | (cast[rows] > high)).any():
        raise InputError(
            f"The data has observations outside those of {owner}, which are {brief(field.low)} to {brief(field.high)}."
        )
    return cast


def _fit_continuous(spec: Spec, actions: np.ndarray, episodes: Episodes, owner: str, clip: bool) -> np.ndarray:
    scaled = spec.to_unit(actions).astype(np.float32)
    rows = episodes.step_rows()
    outside = rows[(abs(scaled[rows]) > 1 + ROUNDING).any(1)]
    if len(outside) and not clip:
        raise InputError(
            f"{len(outside):,} of the data's actions are outside the bounds of {owner}, {_bounds(spec)}: "
            f"the first is {brief(actions[outside[0]])}, at {episodes.place(outside[0])}. "
            "If the environment clipped them, bind Dataset.clip_actions = True."
        )
    return scaled.clip(-1, 1)


def _fit_discrete(spec: Spec, actions: np.ndarray, episodes: Episodes, owner: str) -> np.ndarray:
    indices = action_spaces.code_indices(actions, spec.codes, episodes.action_names)
    rows = episodes.step_rows()
    wrong = rows[indices[rows] < 0]
    if len(wrong):
        codes = listed(spec.codes) if spec.action_codes else f"the whole numbers {spec.codes[0]} to {spec.codes[-1]}"
        found = ", ".join(f"{number:g}" for number in actions[wrong[0]])
        found = repr(episodes.action_names[int(found)]) if episodes.action_names else found
        raise InputError(
            f"The actions of {owner} are {codes}, but the data has {brief(found)} at {episodes.place(wrong[0])}."
        )
    return indices.clip(0)  # Final rows hold a blank action, which may match no code.


def _describe_actions(spec: Spec, actions: np.ndarray, reason: str) -> list[str]:
    if spec.continuous:
        return [f"Actions are continuous, as {reason}: {spec.num_actions} number(s) from {_bounds(spec)}."]
    notes = [f"Actions are discrete, as {reason}: {listed(spec.codes, 18)}."]
    unlogged = np.flatnonzero(np.bincount(actions, minlength=spec.num_actions) == 0).tolist()
    if unlogged:
        codes = listed((spec.codes[action] for action in unlogged), 18)
        notes.append(f"The data never has {codes}, so nothing teaches the policy what they are worth.")
    return notes


def _bounds(spec: Spec) -> str:
    assert spec.continuous
    low, high = (brief(np.round(bound, 4).tolist(), 60) for bound in spec.continuous.bounds)
    return f"{low} to {high}"


def _inferred_field(array: np.ndarray, rows: np.ndarray) -> Field:
    shape = array.shape[1:]
    if array.dtype == bool:
        return Field(shape, "bool", 0, 1)
    if Field(shape, array.dtype.name, 0, 0).is_image:
        dtype = array.dtype.name if array.itemsize <= 2 else "float32"
        is_bytes = dtype == "uint8" and array.max() > 1
        low, high = (0, 255) if is_bytes else (float(array.min()), float(array.max()))
        return Field(shape, dtype, low, high)
    if array.dtype.kind != "f" and not shape and np.ptp(array[rows]) < _MOST_CLASSES:
        return Field((), "int32", int(array[rows].min()), int(array.max()), categorical=True)
    largest = float(np.finfo(np.float64).max)
    return Field(shape, "float32", -largest, largest)


def _with_data_bounds(spec: Spec, actions: np.ndarray) -> Spec:
    assert spec.continuous
    low, high = (extreme(actions, axis=0).reshape(spec.continuous.shape).tolist() for extreme in (np.min, np.max))
    return dataclasses.replace(spec, continuous=dataclasses.replace(spec.continuous, low=low, high=high))
