"""What trained agents expect along an episode: action gaps, and distributions of the return."""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from munchausen.agents import Actor
from munchausen.agents.value.loss import action_gap
from munchausen.analysis import charts, drawing
from munchausen.analysis.comparison import Comparison
from munchausen.analysis.notes import cause_of
from munchausen.envs import EnvBatch
from munchausen.errors import InputError
from munchausen.losses import Categorical
from munchausen.runs.evaluation import Player
from munchausen.storage.descriptions import rebuild
from munchausen.storage.directory import MANIFEST
from munchausen.storage.weights import Weights

_STEPS = 1_000
_SMOOTHING = 25
_MOMENTS = 4
_MOST_ACTIONS = 8


class Moment(NamedTuple):
    step: int
    picture: np.ndarray
    atoms: np.ndarray
    probabilities: np.ndarray  # [actions, atoms]


class Trajectory(NamedTuple):
    gaps: np.ndarray  # The best Q-value minus the second best, at each step.
    moments: list[Moment]  # Of a categorical agent's first episode.


def trajectory(run: str | Path, *, pictures: bool = False) -> Trajectory:
    """1,000 steps of a value-based agent's evaluation, over as many episodes as that takes."""
    weights = Weights.read(Path(run))
    actor = weights.actor()
    environment = rebuild(weights.description["environment"])
    if not (isinstance(actor, Actor) and environment and environment.is_plain):
        raise InputError("It is not a value-based agent in an environment that opens without code of your own.")
    params = jax.device_put(weights.params(actor))
    head = actor.head
    values = []
    masks = []
    moments = []
    with contextlib.closing(
        EnvBatch(environment, 1, weights.description["max_steps_per_episode"], render=pictures)
    ) as envs:
        player = Player.of(actor, params, envs, np.random.default_rng(0))
        is_drawn = pictures
        for time in range(_STEPS):
            picture = envs.backend.render() if is_drawn and isinstance(head, Categorical) else None
            history = player.policy.memory.history_at(player.timestep.first)
            step = player.step()
            stacks = player.policy.memory.stacks  # Those that it has just acted on.
            values.append(actor.q_values(params, stacks, time, history))
            masks.append(actor.spec.legal_actions(stacks))
            if picture is not None and isinstance(head, Categorical):
                returns, probabilities = jax.device_get(actor.distribution(params, stacks, history))
                moments.append(Moment(time, picture, returns[0, 0], probabilities[0]))
            is_drawn = is_drawn and not step.finished[0]
    gaps = action_gap(
        jnp.asarray(np.concatenate(values)), jnp.asarray(np.concatenate(masks)) if actor.spec.masked else None
    )
    chosen = np.unique(np.linspace(0, len(moments) - 1, _MOMENTS).astype(int)) if moments else ()
    return Trajectory(np.asarray(gaps), [moments[index] for index in chosen])


def plot_action_gaps(comparison: Comparison) -> Figure:
    """The action gap along each agent's own play: the mean over its runs, and over the last 25 steps.

    A run that cannot be played is left out, with a warning.
    """
    return action_gaps(comparison, warnings.warn).figure()


def action_gaps(comparison: Comparison, note: Callable[[str], None]) -> drawing.Chart:
    rows = []
    for (env, agent), runs in comparison.frame.groupby(["env", "agent"])["run"]:
        gaps = [played.gaps for played in attempts(trajectory, runs.unique(), note)]
        if gaps:
            smooth = pd.Series(np.mean(gaps, axis=0)).rolling(_SMOOTHING, min_periods=1).mean()
            rows += [(env, agent, step, gap) for step, gap in smooth.items()]
    table = pd.DataFrame(rows, columns=["env", "agent", "steps", "value"])
    return charts.against_steps(comparison, table, "env", table["env"].unique(), "Action gap", "Steps played")


def attempts[T](use: Callable[[str], T], runs: Iterable[str], note: Callable[[str], None]) -> Iterator[T]:
    """`use` of each of our own runs. `note` is told of one that cannot be used."""
    for run in runs:
        if not (Path(run) / MANIFEST).is_file():
            continue
        try:
            result = use(run)
        except (Exception, SystemExit) as error:  # Whatever an environment or an old file does, the report goes on.
            note(f"{run} is not played. {cause_of(error)}")
        else:
            yield result


def categorical_runs(comparison: Comparison) -> list[str]:
    """For each environment, a run of the categorical agent with the most atoms."""

    def atoms(run: str) -> tuple[int, str]:
        head = Weights.read(Path(run)).actor_field("head")
        return head["fields"]["num_atoms"] if head.get("part") == "Categorical" else 0, run

    firsts = comparison.frame.sort_values("seed").drop_duplicates(["agent", "env"]).groupby("env")["run"]
    finest = (max(attempts(atoms, runs, comparison.note), default=(0, "")) for _, runs in firsts)
    return [run for count, run in finest if count]


@drawing.styled
def plot_distributions(run: str | Path) -> Figure:
    """Frames of an episode, above the return distribution that a categorical agent gives each action there."""
    played = trajectory(run, pictures=True)
    if not played.moments:
        raise InputError(f"{run} is not a categorical agent.")
    figure = drawing.ShownFigure((3 * len(played.moments), 5.2), layout="constrained")
    above, below = figure.subplots(2, len(played.moments), squeeze=False, sharey="row", height_ratios=[5, 4])
    mass = sum(moment.probabilities.max(0) for moment in played.moments)
    likely = played.moments[0].atoms[np.convolve(mass > 0.01 * np.max(mass), [1, 1, 1], "full")[1:-1] > 0]
    for frame, panel, (step, picture, atoms, probabilities) in zip(above, below, played.moments, strict=True):
        frame.imshow(picture, interpolation="nearest")
        frame.set(title=f"Step {step:,}", xticks=[], yticks=[], frame_on=False)
        for action in sorted(np.argsort(-probabilities @ atoms)[:_MOST_ACTIONS]):
            panel.plot(
                atoms,
                probabilities[action],
                marker=".",
                linewidth=1,
                color=f"C{action % 10}",
                linestyle="--" if action >= 10 else "-",
                label=f"action {action}",
            )
        panel.set(xlabel="Return", xlim=(likely[0], likely[-1]))
        panel.legend(frameon=False, fontsize=7)
    below[0].set_ylabel("Probability")
    return figure
