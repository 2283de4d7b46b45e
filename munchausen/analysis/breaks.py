"""What has happened to a run on its way that an unbroken one does not share."""

from collections.abc import Sequence

from munchausen.storage.directory import Manifest
from munchausen.storage.metrics import Row
from munchausen.storage.migrations.runs import unrecorded_history


def breaks_of(manifest: Manifest, rows: Sequence[Row]) -> tuple[str, ...]:
    """Each forced change and each loss of the replay, in a few words."""
    breaks = []
    for entry in [*unrecorded_history(manifest, rows), *manifest.history]:
        if entry.get("kind") == "replay":
            breaks.append(f"replay lost at step {entry['step']:,}")
        elif entry.get("kind") == "updates":
            breaks.append(entry["change"])
        elif entry.get("kind") in (None, "forced"):
            breaks.append(f"{entry['change'].rstrip('.')} at step {entry['step']:,}")
    return tuple(dict.fromkeys(breaks))  # A run that is killed before its next checkpoint repeats its resume.


def new_episodes_of(manifest: Manifest) -> tuple[int, ...]:
    return tuple(sorted({int(entry["step"]) for entry in manifest.history if entry.get("kind") == "episodes"}))


def doubts_of(manifest: Manifest) -> list[str]:
    """What its resumes said may have changed it, although its episodes and its replay went on."""
    return [entry["change"] for entry in manifest.history if entry.get("kind") in ("attributes", "scores")]
