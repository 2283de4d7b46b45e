"""Finds runs, and reads them into one DataFrame."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from munchausen.analysis import breaks, dopamine
from munchausen.analysis.history import STANDARD, History, listing, protocol_of
from munchausen.analysis.naming import distinct_seeds
from munchausen.analysis.paths import agents_at
from munchausen.errors import DamagedFileError, InputError
from munchausen.storage import metrics
from munchausen.storage.configuration import DATA, FREE_SETTINGS, REFERENCE_SCORES, SEEDS
from munchausen.storage.directory import MANIFEST, Manifest, read_manifest
from munchausen.storage.files import reading

PathLike = str | os.PathLike

# The columns that say which run a row is from. The rest are those of metrics.jsonl.
IDENTITY = ("agent", "env", "seed", "run", "protocol", "finished", "offline", "broken")
# An offline run's returns that normalise to 0 and to 100.
REFERENCE_COLUMNS = ["eval_random_return", "eval_expert_return"]
# An estimated return's interval, and the logging policy's return with its own.
ESTIMATE_COLUMNS = ["eval_low", "eval_high", "eval_logged_return", "eval_logged_low", "eval_logged_high"]
NOT_EVALUATED = ", not evaluated"  # It follows the name of the data of a run that has no returns.
_NOT_LEARNT = {*FREE_SETTINGS, *SEEDS, DATA, REFERENCE_SCORES, "Dataset.use_environment", "Environment.id"}


def load_runs(sources: PathLike | Sequence[PathLike], *, baselines: PathLike | None = None) -> pd.DataFrame:
    """Reads runs into one table.

    Args:
      sources: One directory or several, in or below which are runs or Dopamine's logs. The logs can be named, as
        "AGENT:ENV=DIR".
      baselines: The folder of Dopamine's published curves, which are added for the same games.

    Returns:
      One row for each iteration of each run. A setting that tells an agent's runs apart, such as a grid's, is a column
      of text, which the frame's `attrs["settings"]` lists. Its `attrs["notes"]` say what was left out or set apart.
    """
    notes: list[str] = []
    given = [*sources] if isinstance(sources, list | tuple) else [sources]
    found = {Path(each.run).resolve(): each for source in given for each in _find(os.fspath(source), notes)}  # type: ignore[arg-type]
    empty = [history.run for history in found.values() if not history.rows]
    if empty:
        notes.append(f"Left out, with no iteration yet: {listing(empty)}.")
    histories = distinct_seeds(_named_by_path([history for history in found.values() if history.rows], notes), notes)
    if given and not histories:
        raise InputError(" ".join(["There is no run with a finished iteration to report on.", *notes]))
    if baselines is not None:
        theirs = [*dopamine.published(Path(baselines).expanduser(), {history.env for history in histories})]
        if not theirs:
            notes.append(f"{baselines} has no curves for these environments.")
        histories += sorted(theirs, key=lambda history: history.run)
    if not histories:
        raise InputError("Give a directory of runs.")

    frame = pd.DataFrame([row for history in histories for row in history.rows])
    frame = frame.apply(pd.to_numeric, errors="coerce").rename(columns={name: f"{name}_" for name in IDENTITY})
    lengths = [len(history.rows) for history in histories]
    for position, name in enumerate(IDENTITY):
        values = pd.Series([getattr(history, name) for history in histories], dtype="Int64" if name == "seed" else None)
        frame.insert(position, name, values.take(np.repeat(values.index, lengths)).array)
    varied = pd.DataFrame([history.varied for history in histories], dtype=object)
    for position, name in enumerate(varied, len(IDENTITY)):
        frame.insert(position, name, varied[name].repeat(lengths).array)
    frame.attrs = {"notes": notes, "settings": [*varied]}
    return frame


def _named_by_path(histories: list[History], notes: list[str]) -> list[History]:
    """Names those of Dopamine's runs that the user has not, and says what they were taken for."""
    names = agents_at([Path(history.run) for history in histories if not history.agent])
    histories = [dataclasses.replace(each, agent=each.agent or names[Path(each.run)]) for each in histories]
    guesses = collections.Counter(f"{each.agent} on {each.env}" for each in histories if Path(each.run) in names)
    if guesses:
        read = listing([f"{guess} ({count} run(s))" for guess, count in guesses.items()])
        notes.append(f"Going by their paths, Dopamine's logs are: {read}. AGENT:ENV=DIR names them otherwise.")
    return histories


def _find(source: str, notes: list[str]) -> Iterator[History]:
    agent = env = None
    named = re.fullmatch(r"([^:=]+):([^=]+)=(.+)", source)
    if named and not Path(source).expanduser().exists():
        agent, env, source = named.groups()
    root = Path(source).expanduser()
    if not root.is_dir():
        raise InputError(f"{source} is not a directory.")
    count = 0
    seen = set()
    for name, folders, files in os.walk(root, followlinks=True):
        folder = Path(name)
        logs = dopamine.log_files(folder, files)
        is_new = folder.resolve() not in seen
        seen.add(folder.resolve())
        folders[:] = sorted(folders) if is_new and MANIFEST not in files else []
        if not is_new or not (MANIFEST in files or logs):
            continue
        count += 1
        try:
            history = _read_run(folder, notes) if MANIFEST in files else dopamine.logged(logs, agent, env)
            yield dataclasses.replace(history, agent=agent or history.agent)
        except (DamagedFileError, InputError) as error:
            notes.append(f"Left out {folder}: {error.message}")
    if not count:
        raise InputError(f"{source} holds no run, and none of Dopamine's logs.")


def _read_run(directory: Path, notes: list[str]) -> History:
    manifest = read_manifest(directory)
    log = directory / metrics.FILE_NAME
    if manifest is None:
        raise InputError(f"{directory / MANIFEST} is not a run's.")
    with reading(log):
        text = log.read_bytes() if log.exists() else b""
        # A run that is going on may be in the middle of a line.
        rows = metrics.parse_rows(text.rpartition(b"\n")[0])
        if not all(isinstance(row, dict) and "steps" in row for row in rows):
            raise ValueError("a line is not an iteration's metrics")
    with reading(directory / MANIFEST):
        notes.extend(f"{directory} was resumed: {doubt}" for doubt in dict.fromkeys(breaks.doubts_of(manifest)))
        learnt = {name: value for name, value in manifest.settings.items() if name not in _NOT_LEARNT}
        # A script's variables tell its runs apart too, except for the seed that it passes on.
        variables = manifest.variables.items()
        learnt |= {label: digest for label, digest in variables if digest and "seed" not in label.lower()}
        history = History(
            agent=manifest.agent,
            env=manifest.task,
            run=str(directory),
            rows=rows,
            seed=int(manifest.seed),
            protocol=protocol_of(manifest.task, manifest.settings),
            finished=len(rows) >= manifest.runner("num_iterations"),
            settings=learnt,
            breaks=breaks.breaks_of(manifest, rows),
            new_episodes=breaks.new_episodes_of(manifest),
        )
        return _on_its_data(history, manifest) if manifest.kind == "offline" else history


def _on_its_data(history: History, manifest: Manifest) -> History:
    """An offline run is compared with those on the same episodes, so its data set takes the environment's place."""
    settings = manifest.settings
    references = settings[REFERENCE_SCORES]
    scores = dict(zip(REFERENCE_COLUMNS, references[1], strict=True)) if references else {}
    env = str(settings.get("Environment.id", "no environment"))
    # Whether masks are used follows from the data, so it is no part of the protocol.
    limit = settings.get("OfflineRunner.max_steps_per_episode")
    protocol = protocol_of(env, settings | {"Environment.action_mask": True, "Runner.max_steps_per_episode": limit})
    changes = "" if protocol == STANDARD else f", {protocol}"
    name = f"{manifest.task} #{settings[DATA].rpartition('#')[2]}"
    is_evaluated = any("eval_average_return" in row for row in history.rows)
    return dataclasses.replace(
        history,
        offline=True,
        env=name if is_evaluated else name + NOT_EVALUATED,
        rows=[row | scores for row in history.rows],
        protocol=f"evaluated in {env}{changes}",
    )
