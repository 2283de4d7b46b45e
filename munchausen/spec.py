"""What an environment shows and accepts, in terms that need no Gymnasium."""

import dataclasses
import functools
import math
import reprlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from munchausen.columns import Column
from munchausen.errors import InputError, brief

# An array, or dicts and tuples of them.
Tree = Any

_SMALLEST_GREY_IMAGE = 32
_MOST_LISTED = 6
# Environments write bounds this large to mean that there are none.
_UNBOUNDED = 1e6

# The two entries of an observation that carries its action mask.
SEEN = "observation"
MASK = "action_mask"


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    """One array of an observation. `low` and `high` are numbers, or nested lists of its shape."""

    shape: tuple[int, ...]
    dtype: str
    low: Any
    high: Any
    categorical: bool = False
    # Statistics of a data set or a run, by which a network then scales the array in place of the bounds.
    mean: Any = None
    deviation: Any = None
    is_clipped: bool = False  # A run's statistics lag behind what it meets, so the standardised values are clipped.
    is_inherited: bool = False  # Whether the scaling is that of the run's initial weights.
    columns: tuple[Column, ...] | None = None  # What each number of a vector was in the table that it came from.

    @property
    def is_image(self) -> bool:
        is_grey_image = len(self.shape) == 2 and min(self.shape) >= _SMALLEST_GREY_IMAGE
        return not self.categorical and (len(self.shape) >= 3 or is_grey_image)

    @property
    def image_axes(self) -> tuple[int, int]:
        """The axes of height and width: an equal pair, or else those beside the shorter end."""
        rank = len(self.shape)
        first, middle, last = (0, *self.shape)[-3:]
        channels_last = first == middle or (middle != last and first >= last)
        return (rank - 3, rank - 2) if channels_last else (rank - 2, rank - 1)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.asarray(self.low, np.float64), np.asarray(self.high, np.float64)

    @property
    def is_bounded(self) -> np.ndarray:
        low, high = self.bounds
        return np.maximum(abs(low), abs(high)) < _UNBOUNDED

    @property
    def meaning(self) -> Any:
        """What two fields must share for one network to read both. Pixels up to 255 are not pixels up to 1."""
        return self.shape, bool(self.is_image and self.dtype == "uint8" and np.max(self.high) > 1)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def summary(self) -> str:
        if self.categorical:
            return f"{self.shape} from {reprlib.repr(self.low)} to {reprlib.repr(self.high)}"
        return f"{self.shape} {self.dtype}"

    def scaled_as(self, learnt: "Field") -> "Field":
        """This array, to be scaled as the `learnt` one was."""
        low, high = learnt.low, learnt.high
        if (self.categorical or learnt.categorical) and self.summary() != learnt.summary():
            raise InputError(
                f"The initial weights were learnt on {learnt.summary()} where this run has {self.summary()}."
            )
        if not self.is_image and (self.dtype == "bool") != (learnt.dtype == "bool"):
            # Flags are passed as they are, and so are numbers between −1 and 1.
            if learnt.dtype != "bool":
                raise InputError(f"The initial weights were learnt on {learnt.dtype} where this run has flags.")
            low, high = -1, 1
        if self.columns and learnt.columns and self.columns != learnt.columns:
            pairs = zip(learnt.columns, self.columns, strict=True)
            theirs, ours = next(pair for pair in pairs if pair[0] != pair[1])
            raise InputError(f"The initial weights were learnt on {brief(theirs)} where this run has {brief(ours)}.")
        statistics = {"mean": learnt.mean, "deviation": learnt.deviation, "is_clipped": learnt.is_clipped}
        columns = learnt.columns or self.columns
        return dataclasses.replace(self, low=low, high=high, is_inherited=True, columns=columns, **statistics)


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """A tree of `Field`s and the actions. Agents count actions from 0, environments from `first_action`."""

    observation: Tree
    num_actions: int
    first_action: int = 0
    masked: bool = False  # Then an observation is a dict of `SEEN` and `MASK`.
    continuous: Field | None = None  # The bounds of continuous actions, which have `num_actions` numbers.
    # What the environment or a log calls each discrete action, if not `first_action` and onwards.
    action_codes: tuple[Any, ...] | None = None
    choices: Field | None = None  # A MultiDiscrete or MultiBinary action, whose combinations are the `action_codes`.

    @property
    def fields(self) -> list[Field]:
        return jax.tree.leaves(self.observation)

    @property
    def codes(self) -> Sequence[Any]:
        """What the environment or the log calls each discrete action."""
        return self.action_codes or range(self.first_action, self.first_action + self.num_actions)

    def seen(self, observation: Tree) -> Tree:
        """The part of an observation that the network sees."""
        return observation[SEEN] if self.masked else observation

    def legal_actions(self, stacks: Tree) -> Any:
        """Flags [batch, actions] for stacks of observations, or None if every action is always legal."""
        if not self.masked:
            return None
        mask = stacks[MASK][:, -1]
        return mask | ~mask.any(-1, keepdims=True)  # The state after a termination is blank.

    def matches(self, other: "Spec") -> bool:
        """Whether a network made for the `other` can act here."""
        shapes = [jax.tree.map(lambda field: str(field.meaning), spec.observation) for spec in (self, other)]
        same_kind = (self.continuous is None) == (other.continuous is None)
        if not (shapes[0] == shapes[1] and self.num_actions == other.num_actions and same_kind):
            return False
        if (self.action_codes or other.action_codes) and [*self.codes] != [*other.codes]:
            return False
        return not self.continuous or all(np.allclose(self.clip_actions(end), end) for end in other._action_bounds)

    def summary(self) -> str:
        """The spaces in words."""
        fields = jax.tree.leaves(self.seen(self.observation))
        observations = ", ".join(field.summary() for field in fields[:_MOST_LISTED])
        if len(fields) > _MOST_LISTED:
            observations += f" and {len(fields) - _MOST_LISTED} more parts"
        if self.continuous:
            actions = f"actions from {reprlib.repr(self.continuous.low)} to {reprlib.repr(self.continuous.high)}"
        else:
            actions = "discrete actions under masks" if self.masked else "discrete actions"
            if self.choices:
                actions += f", which are the combinations from {self.codes[0]} to {self.codes[-1]}"
            elif self.action_codes:
                actions += f" with the codes {reprlib.repr([*self.codes])}"
        return f"observations {observations} and {self.num_actions} {actions}"

    def scaled_as(self, learnt: "Spec") -> "Spec":
        """These spaces, with the scaling of the spaces that some initial weights were `learnt` on."""
        ours, theirs = self.seen(self.observation), learnt.seen(learnt.observation)
        unmasked = [dataclasses.replace(spec, observation=seen) for spec, seen in ((self, ours), (learnt, theirs))]
        # Each way round, so that continuous actions must have the very same bounds.
        if not (unmasked[0].matches(unmasked[1]) and unmasked[1].matches(unmasked[0])):
            raise InputError(
                f"The initial weights do not fit: they were learnt on {learnt.summary()}, and this run has "
                f"{self.summary()}."
            )
        seen = jax.tree.map(lambda field, learnt_field: field.scaled_as(learnt_field), ours, theirs)
        return dataclasses.replace(self, observation=self.observation | {SEEN: seen} if self.masked else seen)

    def action_range(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the radius [numbers] that map [−1, 1] to continuous actions."""
        low, high = self._action_bounds
        return (high / 2 + low / 2).astype(np.float32), (high / 2 - low / 2).astype(np.float32)

    def from_unit(self, actions: Any) -> Any:
        centre, radius = self.action_range()
        return centre + radius * actions

    def to_unit(self, actions: Any) -> Any:
        centre, radius = self.action_range()
        return (actions - centre) / np.where(radius > 0, radius, 1)

    def clip_actions(self, actions: Any) -> Any:
        return actions.clip(*self._action_bounds).astype(np.float32)

    @functools.cached_property
    def _action_bounds(self) -> list[np.ndarray]:
        assert self.continuous
        return [np.broadcast_to(end, self.continuous.shape).ravel() for end in self.continuous.bounds]

    def to_environment(self, actions: np.ndarray) -> list:
        """A batch of an agent's actions, as the environment takes each."""
        if self.continuous:
            return [*np.array(actions, self.continuous.dtype).reshape(-1, *self.continuous.shape)]
        if self.choices:
            combinations = np.array([self.codes[action] for action in actions.tolist()], self.choices.dtype)
            return [*combinations.reshape(-1, *self.choices.shape)]
        if self.action_codes:
            return [self.action_codes[action] for action in actions.tolist()]
        return (actions + self.first_action).tolist()

    def zeros(self, *leading: int) -> Tree:
        """Blank observations with the given leading axes."""
        return jax.tree.map(lambda field: np.zeros((*leading, *field.shape), field.dtype), self.observation)

    def pack(self, observations: Sequence[Any]) -> Tree:
        """Copies observations, as an environment gives them, into arrays with a batch axis."""
        return _pack(self.observation, observations)

    def check_precision(self, observations: Sequence[Any]) -> None:
        """Refuses observations, as an environment gives them, that float32 could not tell apart."""
        wide = jax.tree.map(lambda field: dataclasses.replace(field, dtype="float64"), self.observation)
        for array in jax.tree.leaves(_pack(wide, observations)):
            check_precision(array, "The observations")


def check_precision(values: np.ndarray, owner: str) -> None:
    """Refuses [steps, ...] in which a number's changes are lost in float32 beside its size, as a timestamp's are."""
    if not values.size or values.itemsize < 8 or np.abs(values).max() < 2**24:
        return
    columns = values.reshape(len(values), -1).astype(np.float64)
    with np.errstate(all="ignore"):  # What is not finite is refused elsewhere.
        error = np.abs(columns.astype(np.float32) - columns).max(0)
        change = np.ptp(columns, axis=0)
    lost = np.flatnonzero((change > 0) & (error >= 0.5) & (error >= change / 4) & np.isfinite(error))
    if len(lost):
        raise InputError(
            f"{owner} have a number (index {lost[0]}) near {columns[0, lost[0]]:,.0f} that changes by only "
            f"{change[lost[0]]:g}, which a network's float32 cannot hold. Subtract a fixed offset from it."
        )


def expect_shape(part: Any, what: str, value: Any, shape: Sequence[int | None]) -> Any:
    """Returns `value`, or refuses the `part` that gave it. None in `shape` stands for any size."""
    found = getattr(value, "shape", None)
    fits = found is not None and len(found) == len(shape)
    if not fits or any(size not in (None, has) for size, has in zip(shape, found, strict=True)):  # type: ignore[arg-type]
        name = getattr(part, "__name__", type(part).__name__)
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        given = f"a {type(value).__name__}" if found is None else list(found)
        raise InputError(f"{name} must return {what}, here of shape [{wanted}], not {given}.")
    return value


def _pack(spec: Tree, observations: Sequence[Any]) -> Tree:
    if isinstance(spec, dict):
        try:
            parts = {key: [each[key] for each in observations] for key in spec}
        except (KeyError, IndexError, TypeError):
            raise InputError(f"An observation must be a dict with the keys {[*spec]}.") from None
        return {key: _pack(part, parts[key]) for key, part in spec.items()}
    if isinstance(spec, tuple):
        numeric = [[part for part in each if not isinstance(part, str)] for each in observations]  # Text is left out.
        return tuple(_pack(part, [each[i] for each in numeric]) for i, part in enumerate(spec))
    try:
        given = np.array(observations)
        batch = given if given.dtype == spec.dtype else _cast(given, spec.dtype)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(f"An observation is not an array of shape {spec.shape}: {observations[0]!r:.200}") from None
    if batch.shape[1:] != spec.shape:
        raise InputError(f"An observation has shape {batch.shape[1:]}, but its space says {spec.shape}.")
    if spec.categorical:
        outside = batch[(batch < spec.low) | (batch > spec.high)]
        if outside.size:
            raise InputError(f"An observation is {outside[0]}, but its space says {spec.low} to {spec.high}.")
    return batch


def _cast(given: np.ndarray, dtype: str) -> np.ndarray:
    """Floats may be rounded to fewer digits, but no other cast may change a value."""
    if given.dtype.hasobject:  # As a row of a table with mixed columns is.
        given = given.astype(np.float64)
    if given.dtype.kind not in "biuf":
        raise TypeError
    with np.errstate(invalid="ignore"):
        cast = given.astype(dtype)
    if cast.dtype.kind != "f" and (cast != given).any():
        changed = cast != given
        raise InputError(
            f"An observation holds {given[changed][0]:g}, which would become {cast[changed][0]} in the {dtype} that "
            "its space declares. Give values of that type, or train with a Box of float32 as the observation space."
        )
    return cast
