"""Dopamine's published curves, and the log directories that its runner writes."""

import collections
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from munchausen.analysis.history import History
from munchausen.analysis.paths import GAMES, UNKNOWN_ENV, environment_in
from munchausen.errors import DamagedFileError, InputError
from munchausen.storage.files import reading
from munchausen.storage.pickles import Unpickler

_UNKNOWN_PROTOCOL = "not recorded in Dopamine's logs"
_PUBLISHED_ITERATION = 250_000


def published(source: Path, envs: Iterable[str]) -> Iterator[History]:
    """The published runs on `envs`, or on all games if that is empty. `source` is their folder, or one file."""
    if not source.exists():
        raise InputError(f"There are no baselines at {source}.")
    files = [source] if source.is_file() else [path for path in source.rglob("*.json") if "_" not in path.stem]
    by_game = {path.stem.partition("_")[0].lower(): path for path in sorted(files)}
    games = {GAMES[game]: path for game, path in by_game.items() if game in GAMES}
    if not games:
        raise InputError(f"{source} holds none of Dopamine's published curves, such as pong.json.")
    for env in games.keys() & envs if envs else games:
        path = games[env]
        runs = collections.defaultdict(list)
        seen = collections.Counter[tuple[str, int]]()
        with reading(path):
            for record in json.loads(path.read_bytes()):
                # A record has no run id, but each iteration's records come in the order of the runs.
                agent = str(record["Agent"])
                iteration = int(record["Iteration"])
                row = {"iteration": iteration, "steps": (iteration + 1) * _PUBLISHED_ITERATION}
                runs[agent, seen[agent, iteration]].append(row | {"train_average_return": record["Value"]})
                seen[agent, iteration] += 1
        for (agent, number), rows in runs.items():
            rows.sort(key=lambda row: row["iteration"])
            yield History(f"Dopamine {agent}", env, f"{path}, {agent}, run {number}", rows)


def log_files(folder: Path, names: Iterable[str]) -> list[Path]:
    """Those of the files in a folder that are Dopamine's logs, the newest first."""
    numbered = {int(name[4:]): folder / name for name in names if re.fullmatch(r"log_[0-9]+", name)}
    return [numbered[number] for number in sorted(numbered, reverse=True)]


def logged(files: list[Path], agent: str | None, env: str | None) -> History:
    """The run that wrote these logs. Without `agent` its name is empty, and the caller infers one from its path."""
    run = files[0].parent.parent if files[0].parent.name == "logs" else files[0].parent
    env = GAMES.get(env.lower(), env) if env else environment_in(run.resolve().parts) or UNKNOWN_ENV
    return History(agent or "", env, str(run), _rows(files), protocol=_UNKNOWN_PROTOCOL)


def _rows(files: list[Path]) -> list[dict[str, Any]]:
    try:
        with reading(files[0]), files[0].open("rb") as file:
            log = Unpickler(file, "A Dopamine log").load()
            rows = []
            steps = 0
            for iteration in sorted(int(key.removeprefix("iteration_")) for key in log):
                entry = log[f"iteration_{iteration}"]
                steps += int(sum(entry["train_episode_lengths"]))
                row: dict[str, float] = {"iteration": iteration, "steps": steps}
                for phase in ("train", "eval"):
                    returns = entry.get(f"{phase}_episode_returns", ())
                    if len(returns):
                        row[f"{phase}_average_return"] = float(np.mean(returns))
                rows.append(row)
            return rows
    except DamagedFileError:
        if len(files) == 1:
            raise
        return _rows(files[1:])  # A run that was killed may have written half of its last log.
