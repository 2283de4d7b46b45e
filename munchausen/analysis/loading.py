"""Finds runs, and reads them into one DataFrame."""

import collections
import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from munchausen.analysis import dopamine
from munchausen.analysis.history import History, protocol_of
from munchausen.errors import DamagedFileError, InputError
from munchausen.runs.storage import metrics
from munchausen.runs.storage.configuration import FREE_SETTINGS, meaning
from munchausen.runs.storage.directory import MANIFEST, read_manifest
from munchausen.runs.storage.files import reading

PathLike = str | os.PathLike

# The columns that say which run a row is from. The rest are those of metrics.jsonl.
IDENTITY = ("agent", "env", "seed", "run", "protocol", "finished")
_NOT_LEARNT = {*FREE_SETTINGS, "Runner.seed", "Environment.id"}
_UNSET_BY_DEFAULT = {"Environment.kwargs"}


def load_runs(sources: PathLike | Sequence[PathLike], *, baselines: PathLike | None = None) -> pd.DataFrame:
    """One row for each iteration of each run in or below `sources`; `attrs["notes"]` says what was left out.

    A source may hold Dopamine's logs, which can be named as `AGENT:ENV=DIR`. `baselines` adds Dopamine's
    published runs on the same games.
    """
    notes: list[str] = []
    given = [*sources] if isinstance(sources, list | tuple) else [sources]
    found = {Path(each.run).resolve(): each for source in given for each in _find(os.fspath(source), notes)}  # type: ignore[arg-type]
    if empty := [history.run for history in found.values() if not history.rows]:
        notes.append(f"Left out, with no iteration yet: {listing(empty)}.")
    histories = _without_copies(_told_apart([history for history in found.values() if history.rows]), notes)
    if given and not histories:
        raise InputError(" ".join(["There is no run with a finished iteration to report on.", *notes]))
    if baselines is not None:
        theirs = [*dopamine.published(Path(baselines).expanduser(), {history.env for history in histories})]
        notes += [f"{baselines} has no curves for these environments."] * (not theirs)
        histories += sorted(theirs, key=lambda history: history.run)
    if not histories:
        raise InputError("Give a directory of runs.")

    frame = pd.DataFrame([row for history in histories for row in history.rows])
    frame = frame.apply(pd.to_numeric, errors="coerce").rename(columns={name: f"{name}_" for name in IDENTITY})
    lengths = [len(history.rows) for history in histories]
    for position, name in enumerate(IDENTITY):
        values = pd.Series([getattr(history, name) for history in histories], dtype="Int64" if name == "seed" else None)
        frame.insert(position, name, values.take(np.repeat(values.index, lengths)).array)
    frame.attrs["notes"] = notes
    return frame


def listing(names: Sequence[str], most: int = 60) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def _find(source: str, notes: list[str]) -> Iterator[History]:
    agent = env = None
    if not Path(source).expanduser().exists() and (named := re.fullmatch(r"([^:=]+):([^=]+)=(.+)", source)):
        agent, env, source = named.groups()
    if not (root := Path(source).expanduser()).is_dir():
        raise InputError(f"{source} is not a directory.")
    count, seen = 0, set()
    for name, folders, files in os.walk(root, followlinks=True):
        folder, logs = Path(name), dopamine.log_files(Path(name), files)
        is_new = folder.resolve() not in seen
        seen.add(folder.resolve())
        folders[:] = sorted(folders) if is_new and MANIFEST not in files else []
        if not is_new or not (MANIFEST in files or logs):
            continue
        count += 1
        try:
            history = _read_run(folder) if MANIFEST in files else dopamine.logged(logs, root, agent, env)
            yield dataclasses.replace(history, agent=agent or history.agent)
        except (DamagedFileError, InputError) as error:
            notes.append(f"Left out {folder}: {error.message}")
    if not count:
        raise InputError(f"{source} holds no run, and none of Dopamine's logs.")


def _read_run(directory: Path) -> History:
    settings, log = (read_manifest(directory) or {})["settings"], directory / metrics.FILE_NAME
    with reading(log):
        # A run that is going on may be in the middle of a line.
        lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
        rows = json.loads(b"[" + b",".join(lines) + b"]")
    with reading(directory / MANIFEST):
        env = str(meaning(settings["Environment.id"])).partition(" #")[0]
        return History(
            agent=meaning(settings["Agent.name"]),
            env=env,
            run=str(directory),
            rows=rows,
            seed=int(meaning(settings["Runner.seed"])),
            protocol=protocol_of(env, settings),
            finished=len(rows) >= meaning(settings["Runner.num_iterations"]),
            settings={name: text for name, text in settings.items() if name not in _NOT_LEARNT},
        )


def _told_apart(histories: list[History]) -> list[History]:
    """Runs that share a name and an environment but not their settings are no seeds of one agent."""
    groups = collections.defaultdict(list)
    for history in histories:
        groups[history.agent, history.env].append(history)
    differing = collections.defaultdict[str, set[str]](set)
    for (agent, _), (first, *others) in groups.items():
        for other in others:
            common = first.settings.keys() & other.settings.keys()
            changed = {name for name, _ in first.settings.items() ^ other.settings.items()} & common
            changed = {name for name in changed if meaning(first.settings[name]) != meaning(other.settings[name])}
            # With equal parts, what only one run has is a setting of a later release, or one that is left unset.
            differing[agent] |= changed or (first.settings.keys() ^ other.settings.keys()) & _UNSET_BY_DEFAULT

    def renamed(history: History) -> History:
        names = sorted(differing[history.agent] & history.settings.keys())
        label = ",".join([history.agent, *(f"{name}={history.settings[name]}" for name in names)])
        return dataclasses.replace(history, agent=label)

    return [*map(renamed, histories)]


def _without_copies(histories: list[History], notes: list[str]) -> list[History]:
    """The longest run of each seed: a second one is the same run again, and no more evidence."""
    kept: dict[tuple, History] = {}
    for history in sorted(histories, key=lambda history: -len(history.rows)):
        kept.setdefault((history.agent, history.env, history.run if history.seed is None else history.seed), history)
    runs = {history.run for history in kept.values()}
    if copies := [history.run for history in histories if history.run not in runs]:
        notes.append(f"Left out, as repeats of another run's agent, environment and seed: {listing(copies)}.")
    return [history for history in histories if history.run in runs]
