"""The lines with which a run says what it has found and assumed: the device, the spaces, their scaling and any data."""

import collections
from collections.abc import Iterator, Sequence

import jax

from munchausen.datasets import Episodes
from munchausen.datasets.prepared import PreparedDataset
from munchausen.envs import Environment
from munchausen.envs.spaces import WithoutText
from munchausen.errors import listed
from munchausen.machine import cpu_threads, installed_accelerator
from munchausen.runs.evaluation import References
from munchausen.runs.experiment import Runner
from munchausen.spec import Field, Spec

_EXTRAS = {"GPU": "cuda", "TPU": "tpu"}
_MOST_KEYS = 50


def device_line() -> str:
    """What the run computes on, and any accelerator that it leaves unused."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        count = jax.local_device_count()
        return f"Device: {device.device_kind}" + (f", the first of {count}." if count > 1 else ".")
    line = f"Device: CPU, with {cpu_threads()} thread(s)."
    if kind := installed_accelerator():
        if jax.config.values["jax_platforms"] == "cpu":
            return f"{line} This machine's {kind} is unused, as JAX_PLATFORMS asks."
        install = f'pip install --upgrade "munchausen[{_EXTRAS[kind]}]"'
        return f"{line} This machine's {kind} is NOT in use, as JAX has no working plugin for it. Try: {install}"
    return line


def schedule_lines(runner: Runner) -> list[str]:
    """Says so if the run's length is not the one that its schedules were laid out for."""
    length = runner.num_iterations * runner.training_steps
    if runner.schedule_steps in (None, length):
        return []
    return [
        f"Schedules: those of a run of {runner.schedule_steps:,} steps (Runner.schedule_steps), although this one has "
        f"{length:,}. Beyond that length they stay at their last values. A new run would spread them over its own."
    ]


def spaces_line(spec: Spec, *, is_inherited: bool) -> str:
    """`is_inherited` says that the scaling is that of the run's initial weights."""
    fields = jax.tree.leaves(spec.seen(spec.observation))
    scalings = collections.Counter(map(_scaling, fields))
    scaled = "; ".join(text if len(fields) == 1 else f"{count} × {text}" for text, count in scalings.items())
    return f"Spaces: {spec.summary()}. Inputs{', as for the initial weights' if is_inherited else ''}: {scaled}."


def episodes_line(time_limit: int | None, *, clip_rewards: bool) -> str:
    length = f"at most {time_limit:,} steps" if time_limit else "no time limit (Runner.max_steps_per_episode sets one)"
    return f"Episodes: {length}." + (" Rewards are clipped to [−1, 1] for learning." if clip_rewards else "")


def _scaling(field: Field) -> str:
    """What `networks.encoding` does with an array, in words."""
    if field.categorical:
        return "one-hot"
    if field.is_clipped:
        return "standardised by running statistics"
    if field.mean is not None:
        return "standardised by a data set's statistics"
    if field.dtype == "bool":
        return "flags"
    low, high = field.bounds
    bounded = field.is_bounded & (high > low)
    if not bounded.any():
        return "not scaled, as there are no bounds"
    scaled = f"scaled from their bounds to {'[0, 1]' if field.is_image else '[−1, 1]'}"
    return scaled if bounded.all() else f"{bounded.sum()} of {bounded.size} numbers {scaled}, and the rest not scaled"


def content_lines(episodes: Episodes, title: str, notes: Sequence[str] = (), more: str = "") -> Iterator[str]:
    """What a data set holds, and how it was read. `more` goes on with the counts of its episodes."""
    line = (
        f"{title}: {episodes.lengths.sum():,} steps in {len(episodes):,} episode(s), of which "
        f"{episodes.terminated.sum():,} terminate{more}."
    )
    if episodes.has_rewards:
        returns = episodes.returns()[episodes.whole()]
        kind = "clipped return" if episodes.origin.has_clipped_rewards else "return"
        line += f" The {kind} of a whole one is {returns.mean():,.2f} on average and {returns.max():,.2f} at best."
    yield line
    yield from episodes.column_notes
    yield " ".join(episodes.notes)
    if notes:
        yield " ".join(notes)
    if episodes.left_out:
        yield f"Left out of the data: {listed(episodes.left_out, _MOST_KEYS)}."
    yield from episodes.origin.notes


def demonstration_lines(data: PreparedDataset | None, share: float) -> Iterator[str]:
    if data:
        yield from content_lines(data.episodes, f"Demonstrations, for {share:.0%} of each batch", data.notes)


def data_lines(data: PreparedDataset, environment: Environment | None, references: References | None) -> Iterator[str]:
    """An offline run's first lines: what the data holds, how it was read, and where the run is evaluated."""
    episodes = data.episodes
    held_out = int((~data.is_training).sum())
    yield from content_lines(episodes, "Data", data.notes, f" and {held_out:,} are held out")
    if environment:
        yield from _differences(environment, episodes.origin.environment)
    if not environment:
        yield "There is no environment, so the run is not evaluated. --env names one, and `estimate` needs none."
        if not held_out:
            yield "With no episode held out, it reports only its training loss."
    elif references:
        source, (low, high) = references
        yield f"Evaluating in {environment.name}. Normalised, {low:,.1f} is 0 and {high:,.1f} is 100 ({source})."
    else:
        yield f"Evaluating in {environment.name}. Dataset.reference_scores would add normalised scores."


def _differences(environment: Environment, recorded: Environment | None) -> Iterator[str]:
    """How the environment of evaluation differs from the one that the data was recorded in."""
    if WithoutText in environment.wrappers:
        yield f"The text in the observations of {environment.name} is left out."
    if recorded is None or not isinstance(environment.id, str):
        return
    if environment.id.rpartition(":")[2] != recorded.id:
        yield f"The data is from {recorded.name}, not from {environment.name}."
        return
    for name, then in vars(recorded.atari).items():
        now = getattr(environment.atari, name)
        if now != then:
            yield f"Atari.{name} is {now}, and was {then} when the data was recorded."
    # Only the names are given, as an argument may be a secret.
    names = sorted(environment.kwargs.keys() | recorded.kwargs.keys())
    changed = [name for name in names if repr(environment.kwargs.get(name)) != repr(recorded.kwargs.get(name))]
    if changed:
        yield f"Environment.kwargs differ in {listed(changed)} from when the data was recorded."
