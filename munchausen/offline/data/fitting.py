"""Checks episodes against an environment's spaces, or works out spaces for them."""

import dataclasses

import jax
import numpy as np

from munchausen.errors import InputError
from munchausen.offline.data.episodes import ACTIONS, OBSERVATIONS, Episodes
from munchausen.spec import MASK, SEEN, Field, Spec, Tree

_MOST_CLASSES = 100_000
_ROUNDING = 1e-3  # Of the radius: an action that is no further outside its bounds is clipped without a word.
_LEAST_DEVIATION = 1e-3


def has_masks(episodes: Episodes) -> bool:
    observations = episodes.columns[OBSERVATIONS]
    return isinstance(observations, dict) and observations.keys() == {SEEN, MASK}


def own_spec(episodes: Episodes) -> Spec:
    """The spaces that the data states, or else that its values suggest."""
    rows, columns = episodes.step_rows(), episodes.columns
    spec = episodes.origin.spec or _inferred(columns[OBSERVATIONS], columns[ACTIONS][rows], rows)
    return dataclasses.replace(spec, masked=has_masks(episodes))


def fit(episodes: Episodes, spec: Spec | None, owner: str, *, clip_actions: bool) -> tuple[Spec, Tree, np.ndarray]:
    """The spaces, and the columns as networks take them: actions count from 0, or lie in [−1, 1].

    `spec` is that of `owner`, the environment. Without one, the data set's own is used.
    """
    observations, actions, rows = episodes.columns[OBSERVATIONS], episodes.columns[ACTIONS], episodes.step_rows()
    if spec is None:
        spec, owner = own_spec(episodes), "its own metadata"
    shapes = jax.tree.map(lambda array: _Shape(array.shape[1:]), observations)
    if shapes != (wanted := jax.tree.map(lambda field: _Shape(field.shape), spec.observation)):
        raise InputError(f"The data's observations have the shape {shapes}, and those of {owner} {wanted}.")
    observations = jax.tree.map(
        lambda field, array: _fit_observations(field, array, rows, owner), spec.observation, observations
    )

    actions = actions.reshape(len(actions), -1)
    if actions.shape[1] != (size := spec.num_actions if spec.continuous else 1):
        kind = f"are {size}" if spec.continuous else "are discrete"
        raise InputError(f"The data's actions are {actions.shape[1]} number(s) each, and those of {owner} {kind}.")
    if spec.continuous:
        spec = spec if spec.continuous.is_bounded.all() else _with_data_bounds(spec, actions[rows])
        return spec, observations, _fit_continuous(spec, actions, episodes, owner, clip_actions)
    return spec, observations, _fit_discrete(spec, actions[:, 0], episodes, owner)


def standardised(spec: Spec, observations: Tree, rows: np.ndarray) -> Spec:
    """Gives each vector of floats its mean and deviation over `rows`."""

    def with_statistics(field: Field, array: np.ndarray) -> Field:
        if field.is_image or array.dtype.kind != "f":
            return field
        values = array[rows]
        mean, deviation = values.mean(0, np.float64), values.std(0, np.float64) + _LEAST_DEVIATION
        return dataclasses.replace(field, mean=mean.tolist(), deviation=deviation.tolist())

    return dataclasses.replace(spec, observation=jax.tree.map(with_statistics, spec.observation, observations))


class _Shape:
    """Axes of size 1 make no difference: files often have one where spaces have none."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._longer = shape, [size for size in shape if size != 1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Shape) and self._longer == other._longer

    def __repr__(self) -> str:
        return str(self._shape)


def _fit_observations(field: Field, array: np.ndarray, rows: np.ndarray, owner: str) -> np.ndarray:
    array = array.reshape(len(array), *field.shape)
    with np.errstate(invalid="ignore"):
        cast = array.astype(field.dtype, copy=False)
    if cast.dtype.kind != "f" and cast is not array and not np.array_equal(cast, array):
        raise InputError(
            f"The observations of {owner} are {field.dtype}, and the data's {array.dtype} ones do not fit."
        )
    low, high = field.bounds
    if field.categorical and ((cast[rows] < low) | (cast[rows] > high)).any():
        raise InputError(f"The data has observations outside those of {owner}, which are {field.low} to {field.high}.")
    return cast


def _fit_continuous(spec: Spec, actions: np.ndarray, episodes: Episodes, owner: str, clip: bool) -> np.ndarray:
    scaled, rows = spec.to_unit(actions).astype(np.float32), episodes.step_rows()
    outside = rows[(abs(scaled[rows]) > 1 + _ROUNDING).any(1)]
    if len(outside) and not clip:
        assert spec.continuous
        raise InputError(
            f"{len(outside):,} of the data's actions are outside the bounds of {owner}, {spec.continuous.low} to "
            f"{spec.continuous.high}: the first is {actions[outside[0]]}, at {episodes.place(outside[0])}. "
            "If the environment clipped them, bind Dataset.clip_actions = True."
        )
    return scaled.clip(-1, 1)


def _fit_discrete(spec: Spec, actions: np.ndarray, episodes: Episodes, owner: str) -> np.ndarray:
    counted, rows = actions - spec.first_action, episodes.step_rows()
    if len(wrong := rows[(counted[rows] % 1 != 0) | (counted[rows] < 0) | (counted[rows] >= spec.num_actions)]):
        raise InputError(
            f"The actions of {owner} are the whole numbers {spec.first_action} to "
            f"{spec.first_action + spec.num_actions - 1}, but the data has {actions[wrong[0]]:g} "
            f"at {episodes.place(wrong[0])}."
        )
    return counted.clip(0, spec.num_actions - 1).astype(np.int32)


def _inferred(observations: Tree, actions: np.ndarray, rows: np.ndarray) -> Spec:
    fields = jax.tree.map(lambda array: _inferred_field(array, rows), observations)
    is_whole = actions.dtype.kind == "i" or bool(((actions % 1 == 0) & (actions >= 0)).all())
    if is_whole and actions.size == len(actions):
        first = min(int(actions.min()), 0)
        count = len(mask[0]) if isinstance(fields, dict) and (mask := observations.get(MASK)) is not None else 0
        if (count := count or int(actions.max()) - first + 1) > _MOST_CLASSES:
            raise InputError(
                f"The data's whole numbers would be {count:,} discrete actions. If they are not, name an environment."
            )
        return Spec(fields, count, first)
    bounds = (-1.0, 1.0) if abs(actions).max() <= 1 + _ROUNDING else (-np.inf, np.inf)
    return Spec(fields, actions[0].size, continuous=Field(actions.shape[1:] or (1,), "float32", *bounds))


def _inferred_field(array: np.ndarray, rows: np.ndarray) -> Field:
    shape = array.shape[1:]
    if array.dtype == bool:
        return Field(shape, "bool", 0, 1)
    if Field(shape, array.dtype.name, 0, 0).is_image:
        dtype = array.dtype.name if array.itemsize <= 2 else "float32"
        return Field(
            shape,
            dtype,
            *((0, 255) if dtype == "uint8" and array.max() > 1 else (float(array.min()), float(array.max()))),
        )
    if array.dtype.kind != "f" and not shape and np.ptp(array[rows]) < _MOST_CLASSES:
        return Field((), "int32", int(array[rows].min()), int(array.max()), categorical=True)
    largest = float(np.finfo(np.float64).max)
    return Field(shape, "float32", -largest, largest)


def _with_data_bounds(spec: Spec, actions: np.ndarray) -> Spec:
    assert spec.continuous
    low, high = (extreme(actions, axis=0).reshape(spec.continuous.shape).tolist() for extreme in (np.min, np.max))
    return dataclasses.replace(spec, continuous=dataclasses.replace(spec.continuous, low=low, high=high))
