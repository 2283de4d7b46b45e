"""What has happened to a run on its way that an unbroken one does not share."""

import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

from munchausen.storage.configuration import Settings
from munchausen.storage.directory import Manifest
from munchausen.storage.metrics import Row

_RELEASES_WITHOUT_HISTORY = ("0.1.0", "0.2.0")


def breaks_of(manifest: Manifest, rows: Sequence[Row]) -> tuple[str, ...]:
    """Each forced change and each loss of the replay, in a few words."""
    entries = [entry for entry in manifest.history if entry.get("kind") in (None, "forced", "replay")]
    breaks = []
    first_release = manifest.versions[0].get("munchausen") if manifest.versions else None
    # After a forced change, the settings are no longer those of the earlier rows.
    if first_release in _RELEASES_WITHOUT_HISTORY and all(entry.get("kind") == "replay" for entry in entries):
        recorded_from = min((entry["step"] for entry in entries), default=math.inf)
        breaks += _seen_in_updates(manifest.settings, [row for row in rows if row["steps"] <= recorded_from])
    for entry in entries:
        if entry.get("kind") == "replay":
            breaks.append(_lost_replay(entry["step"]))
        else:
            breaks.append(f"{entry['change'].rstrip('.')} at step {entry['step']:,}")
    return tuple(dict.fromkeys(breaks))  # A run that is killed before its next checkpoint repeats its resume.


def new_episodes_of(manifest: Manifest) -> tuple[int, ...]:
    return tuple(sorted({int(entry["step"]) for entry in manifest.history if entry.get("kind") == "episodes"}))


def doubts_of(manifest: Manifest) -> list[str]:
    """What its resumes said may have changed it, although its episodes and its replay went on."""
    return [entry["change"] for entry in manifest.history if entry.get("kind") in ("attributes", "scores")]


def _seen_in_updates(settings: Settings, rows: Sequence[Row]) -> list[str]:
    """Finds a break from the number of updates, which an online run's steps fix. A second warm-up leaves too few."""
    if "Runner.num_envs" not in settings:
        return []
    warm_up = settings["Agent.min_replay_history"]
    period = Fraction(settings["Agent.update_period"]).limit_denominator(1000)
    # Updates that are due before the first transition is complete are made later.
    first_transition = settings["Runner.num_envs"] * settings["Agent.update_horizon"]

    def missing(row: Row) -> int:
        return max(row["steps"] - warm_up, 0) // period - row["updates"] if row["steps"] > first_transition else 0

    if not rows or not missing(rows[-1]):
        return []
    intact = [*itertools.takewhile(lambda row: not missing(row), rows)]
    if intact and missing(rows[-1]) > 0:
        return [_lost_replay(intact[-1]["steps"])]
    # The replay was lost in the first iteration, or the schedule was changed by force.
    return [f"{rows[-1]['updates']:,} updates where its steps owe {rows[-1]['updates'] + missing(rows[-1]):,}"]


def _lost_replay(step: int) -> str:
    return f"replay lost at step {step:,}"
