"""What every replay gives a learner: sequences of steps, each within one episode.

The ring and data sets keep one frame in each row, so they share the code that reads rows. It works on NumPy arrays
and on JAX's, and it is the only place that knows where episodes begin and end.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Protocol, Self

import jax
import numpy as np

from munchausen.schedules import Clock
from munchausen.spec import Tree

# What followed a row's observation.
NO_ACTION, CONTINUED, TERMINATED = range(3)
NO_PREVIOUS_ACTION = -1


class Window(NamedTuple):
    """The steps that a learner reads for each item of a batch."""

    length: int = 1
    stack_size: int = 1
    # Frames are costly to gather, so only these states are read: the first step's; that and the state after the
    # last step, as an n-step target needs; each step's; or none.
    states: Literal["first", "ends", "all"] | None = "ends"
    horizon: Callable[[Clock], Any] | None = None  # Ends each sequence after this many steps, if that is fewer.
    ends_before_random: bool = False  # Whether only a sequence's first action may be a random one.
    # If set, a batch is not sampled. It holds the last so many steps of every environment, in the order [time,
    # environment], and the extra `goes_on`: whether an item's episode continues in the next item of its environment.
    rollout: int = 0
    trajectory: int = 0  # If set, each item also has a `Trajectory` of so many steps.
    state_size: int = 0  # If set, each item also has a `History`, whose recurrent state has so many numbers.


class Trajectory(NamedTuple):
    """The K steps from an item's state on. What lies past the episode's end, or has yet to happen, is 0."""

    state: Tree  # [batch, K + 1, stack, *frame], starting with the item's own.
    action: Any  # [batch, K], or [batch, K, numbers] in [−1, 1] if continuous.
    reward: Any  # [batch, K]
    has_step: Any  # [batch, K]: whether the action and the reward are real.
    has_state: Any  # [batch, K + 1]: whether the state is real. None follows a termination.

    def first(self, count: int) -> "Trajectory":
        """Its first `count` steps."""
        state, has_state = jax.tree.map(lambda array: array[:, : count + 1], (self.state, self.has_state))
        return Trajectory(state, self.action[:, :count], self.reward[:, :count], self.has_step[:, :count], has_state)


class History(NamedTuple):
    """What a recurrent network knows before it sees an item's state.

    If there are fewer recurrent states than items, the items are consecutive steps in the order [time, environment],
    and the network unrolls from the states of the first time.
    """

    recurrent_state: Any  # [batch, numbers]
    previous_action: Any  # [batch]. At an episode's start it is `NO_PREVIOUS_ACTION`, and the state counts as 0.


class Batch(NamedTuple):
    """Transitions with any leading axes. States are stacks [..., stack, *frame], oldest first."""

    state: Tree
    action: Any
    reward: Any  # Σ γʲ rⱼ over the sequence's k steps
    discount: Any  # γᵏ, or 0 at a termination
    next_state: Tree
    weight: Any
    trajectory: Any = None  # For an extra loss that asks for one.
    history: Any = None  # For a recurrent network.


class Steps(NamedTuple):
    """A batch of sequences. One that reaches its episode's end is padded with steps that are not `valid`."""

    state: Tree = None  # [batch, stack, *frame], or [batch, time, stack, *frame] if the window asks for all.
    action: Any = None  # [batch, time], or [batch, time, numbers] in [−1, 1] if continuous.
    reward: Any = None  # [batch, time], and 0 in the padding.
    terminated: Any = None  # [batch, time]. A time limit is not a termination.
    valid: Any = None  # [batch, time]
    next_state: Tree = None  # [batch, stack, *frame]: after the last valid step, and blank after a termination.
    weight: Any = None  # [batch]: the sampler's weight for each item's loss.
    extras: Mapping[str, Any] = {}  # What else the replay holds, such as returns-to-go.
    trajectory: Any = None
    history: Any = None

    def map_states(self, function: Callable[[Tree], Tree]) -> Self:
        """The steps with `function` applied to each array of states that they have."""
        state, next_state = (each if each is None else function(each) for each in (self.state, self.next_state))
        trajectory = self.trajectory and self.trajectory._replace(state=function(self.trajectory.state))
        return self._replace(state=state, next_state=next_state, trajectory=trajectory)

    def rewards_divided_by(self, scale: Any) -> Self:
        trajectory = self.trajectory and self.trajectory._replace(reward=self.trajectory.reward / scale)
        return self._replace(reward=self.reward / scale, trajectory=trajectory)

    def rewards_shifted_by(self, shift: Any) -> Self:
        """The padding stays 0."""
        trajectory = self.trajectory
        trajectory = trajectory and trajectory._replace(reward=trajectory.reward + shift * trajectory.has_step)
        return self._replace(reward=self.reward + shift * self.valid, trajectory=trajectory)

    def n_step_return(self, gamma: Any) -> Batch:
        """Each sequence as one transition, from its first state to its `next_state`. `gamma` may be traced."""
        xp = (gamma if isinstance(gamma, jax.Array) else self.reward).__array_namespace__()
        reward = (self.reward * gamma ** np.arange(self.reward.shape[-1])).sum(-1)
        discount = xp.where(self.valid, gamma, 1).prod(-1) * ~self.terminated.any(-1)
        action = xp.take(self.action, 0, axis=self.weight.ndim)
        reward, discount = reward.astype("float32"), discount.astype("float32")
        return Batch(self.state, action, reward, discount, self.next_state, self.weight, self.trajectory, self.history)


class Columns(NamedTuple):
    """What a replay keeps in each row besides its frame."""

    action: Any
    reward: Any
    outcome: Any
    age: Any  # How many steps into its episode the row is.
    is_random: Any = None  # Whether exploration chose the action. A data set does not say.
    recurrent_state: Any = None  # That of a recurrent actor, once it had seen the row's observation.


class AnyReplay(Protocol):
    """Where a learner's batches come from. It knows nothing of γ or of returns.

    The ring works on the host: its `random` is a NumPy generator, and it changes in place. A replay on the device is
    a pytree: its `random` is a JAX key, and `set_priorities` returns a new one.
    """

    columns: Columns
    streams: int  # A step's successor is this many rows on.

    def valid_rows(self) -> Any:
        """The rows at which a sequence can start."""

    def draw(self, shape: Any, step: Any, random: Any, /) -> tuple[Any, Any]:
        """The sampler's rows and their loss weights, both of that shape."""

    def steps(self, rows: Any, weights: Any, window: Window, clock: Clock, random: Any = None) -> Steps:
        """The sequences that start at `rows`."""

    def set_priorities(self, rows: Any, priorities: Any) -> Self:
        """Tells the sampler how much there was to learn from the sequences at `rows`."""


def read_steps(
    columns: Columns,
    read_frames: Callable[[Any], Tree] | None,
    rows: Any,
    weights: Any,
    window: Window,
    clock: Clock,
    stride: int = 1,
) -> Steps:
    """The sequences that start at `rows`. A step's successor is `stride` rows on, modulo the number of rows."""
    xp = rows.__array_namespace__()
    size = len(columns.age)
    times = np.arange(window.length, dtype=np.int32)
    step_rows = (rows[..., None] + times * stride) % size
    outcome = columns.outcome[step_rows]
    valid = outcome != NO_ACTION
    if window.length > 1:
        is_last = outcome != CONTINUED
        valid &= is_last.cumsum(-1) == is_last  # No earlier step of the sequence was its episode's last.
        if window.ends_before_random and columns.is_random is not None:
            valid &= (columns.is_random[step_rows] & (times > 0)).cumsum(-1) == 0
        if window.horizon:
            valid &= times < xp.round(xp.asarray(window.horizon(clock)))
    terminated = valid & (outcome == TERMINATED)

    state = next_state = None
    if window.states == "all":  # The padding repeats the last step, so that it shows nothing of another episode.
        step_rows = (rows[..., None] + (valid.cumsum(-1) - 1) * stride) % size
    if read_frames and window.states:
        state = read_frames(
            stack_rows(columns.age, step_rows if window.states == "all" else rows, window.stack_size, stride)
        )
    if read_frames and window.states == "ends":
        next_rows = stack_rows(columns.age, (rows + valid.sum(-1) * stride) % size, window.stack_size, stride)
        # The row after a termination belongs to another episode.
        next_state = read_frames(xp.where(terminated.any(-1, keepdims=True), size, next_rows))
    reward = xp.where(valid, columns.reward[step_rows], 0)
    extras = {}
    if window.rollout:
        extras["goes_on"] = ~terminated[..., 0] & (columns.outcome[(rows + stride) % size] != NO_ACTION)
    steps = Steps(state, columns.action[step_rows], reward, terminated, valid, next_state, weights, extras)
    if read_frames and window.trajectory:
        steps = steps._replace(trajectory=_read_trajectory(columns, read_frames, rows, window, stride))
    if window.state_size:
        before = (rows - stride) % size
        previous_action = xp.where(columns.age[rows] > 0, columns.action[before], NO_PREVIOUS_ACTION)
        steps = steps._replace(history=History(columns.recurrent_state[before], previous_action))
    return steps


def _read_trajectory(
    columns: Columns, read_frames: Callable[[Any], Tree], rows: Any, window: Window, stride: int
) -> Trajectory:
    xp = rows.__array_namespace__()
    size = len(columns.age)
    steps = read_steps(columns, None, rows, None, Window(window.trajectory, states=None), Clock(), stride)
    has_state = xp.concatenate([xp.ones((*rows.shape, 1), bool), steps.valid & ~steps.terminated], axis=-1)
    state_rows = (rows[..., None] + np.arange(window.trajectory + 1, dtype=np.int32) * stride) % size
    stacks = xp.where(has_state[..., None], stack_rows(columns.age, state_rows, window.stack_size, stride), size)
    is_continuous = steps.action.ndim > steps.valid.ndim
    action = xp.where(steps.valid[..., None] if is_continuous else steps.valid, steps.action, 0)
    return Trajectory(read_frames(stacks), action, steps.reward, steps.valid, has_state)


def read_rewards(replay: AnyReplay, rows: np.ndarray, length: int) -> Steps:
    """Sequences without their states, in NumPy, for statistics of a replay's rewards."""
    columns = jax.tree.map(np.asarray, replay.columns)
    return read_steps(columns, None, rows, np.ones(rows.shape), Window(length, states=None), Clock(), replay.streams)


def stack_rows(ages: Any, rows: Any, stack_size: int, stride: int = 1) -> Any:
    """The rows [..., stack] of the frames that end with `rows`.

    Frames from before the episode's start are given as the row after the last, which every replay keeps blank.
    """
    if stack_size == 1:
        return rows[..., None]
    back = np.arange(stack_size)[::-1]
    stacks = (rows[..., None] - back * stride) % len(ages)
    return rows.__array_namespace__().where(back <= ages[rows][..., None], stacks, len(ages))
