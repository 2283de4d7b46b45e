"""The replay buffer in the last checkpoint of one of this project's runs."""

from pathlib import Path

import jax
import numpy as np

from munchausen.datasets.episodes import ACTIONS, OBSERVATIONS, REWARDS, Episodes, Origin, spread
from munchausen.datasets.recorded_env import known_environment, own_environment
from munchausen.errors import InputError
from munchausen.replay.ring import blank_columns
from munchausen.replay.steps import NO_ACTION, TERMINATED
from munchausen.storage import checkpoints
from munchausen.storage.archive import read_archive
from munchausen.storage.directory import read_manifest
from munchausen.storage.weights import Weights


def read_own_replay(run: Path, share: float) -> Episodes:
    """Episodes whose start has been overwritten are left out, and those under way count as timed out."""
    folder = run / checkpoints.FOLDER
    newest = checkpoints.state_files(folder)[:1]
    listing = read_archive(newest[0], without=["state"])["replay"] if newest else None
    if not listing:
        raise InputError(
            "That run has kept no replay. A sweep's runs do with --keep_replay, and offline runs have none."
        )
    origin = _origin(run)
    spec = origin.spec
    assert spec
    streams, length = listing["layout"][:2]
    written = listing["index"]["written"]
    # The frames are read later, straight into the episodes: loading a whole ring would double the memory.
    columns = blank_columns(spec, streams * length)
    for name in listing["segments"]:
        segment = read_archive(folder / name, without=["frames"])
        for key in ("action", "reward", "outcome", "age"):
            getattr(columns, key)[segment["rows"]] = segment[key]

    # Each stream's rows in the order of time, and which episode each belongs to.
    times = [np.arange(max(count - length, 0), count) for count in written]
    rows = np.concatenate([time % length * streams + stream for stream, time in enumerate(times)])
    ages = columns.age[rows].astype(np.int64)
    has_start = ages <= np.concatenate([np.arange(len(time)) for time in times])
    rows, ages = rows[has_start], ages[has_start]
    owners = np.cumsum(ages == 0) - 1
    outcomes = columns.outcome[rows]
    lengths = np.bincount(owners, outcomes != NO_ACTION)
    chosen = lengths > 0
    chosen[chosen] = spread(int(chosen.sum()), share)

    episodes = Episodes(lengths[chosen], origin)
    episodes.notes.append("Episodes end where the run's did, and those that were under way count as time-outs.")
    episodes.terminated[:] = np.bincount(owners, outcomes == TERMINATED)[chosen]
    episodes.has_final[:] = True
    places = np.full(streams * length, -1)
    rows, ages = rows[chosen[owners]], ages[chosen[owners]]
    places[rows] = episodes.starts[np.cumsum(ages == 0) - 1] + ages
    steps = (places >= 0) & (columns.outcome != NO_ACTION)
    actions = columns.action[steps]
    actions = spec.clip_actions(spec.from_unit(actions)) if spec.continuous else np.array(spec.codes)[actions]
    episodes.write(ACTIONS, places[steps], actions)
    episodes.write(REWARDS, places[steps], columns.reward[steps])
    for name in listing["segments"]:  # In order, so that a row ends with what was written to it last.
        segment = read_archive(folder / name)
        kept = places[segment["rows"]] >= 0
        frames = jax.tree.map(lambda array: array[kept], segment["frames"])  # noqa: B023
        episodes.write(OBSERVATIONS, places[segment["rows"][kept]], frames)
    return episodes


def _origin(run: Path) -> Origin:
    weights = Weights.read(run)
    description = weights.description
    manifest = read_manifest(run)
    return Origin(
        run.resolve().name,
        weights.spec,
        known_environment(description["environment"]),
        own_environment(description["environment"]),
        description["max_steps_per_episode"],
        has_clipped_rewards=bool(manifest and manifest.settings.get("Runner.clip_rewards")),
    )
