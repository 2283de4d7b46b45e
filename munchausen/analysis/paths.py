"""What the path of one of Dopamine's log directories says of its run, as the logs themselves say nothing."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

from munchausen.suites import SUITES

UNKNOWN_ENV = "unknown environment"


def _by_game(*suites: str) -> dict[str, str]:
    return {env.rpartition("/")[2].partition("-")[0].lower(): env for suite in suites for env in SUITES[suite]}


GAMES = _by_game("classic", "atari60", "atari57")
_MINATAR = _by_game("minatar")

_NAMES = "|".join("[_-]?".join(name) for name in sorted(GAMES, key=len, reverse=True))
_GAME = re.compile(f"(?<![a-z])({_NAMES})(?:noframeskip)?(-v[0-9])?(?![a-z])", re.IGNORECASE)
_SEED = re.compile(r"^[0-9]+$|(?:^|(?<=[_-]))(?:seed|run)[_=-]?[0-9]+$|(?<=\0)[_-]?[0-9]+$", re.IGNORECASE)
_DEPTH = 4  # Only this many folders at the end of a path may name the game.


def environment_in(words: tuple[str, ...]) -> str | None:
    """The environment that a path's folders name. If several name one, the innermost counts."""
    for match in filter(None, map(_GAME.search, reversed(words[-_DEPTH:]))):
        game = re.sub("[_-]", "", match[1]).lower()
        if game in _MINATAR and "minatar" in "/".join(words[-_DEPTH:]).lower():
            return _MINATAR[game].replace("-v1", "-v0")  # Dopamine plays with all six actions.
        env = GAMES[game]
        return env[:-3] + match[2].lower() if match[2] and "/" not in env else env
    return None


def agents_at(runs: Collection[Path]) -> dict[Path, str]:
    """A name for each run: its path without the game, the seed, and the folders that all have in common."""
    words = {run: _without_game_and_seed(run.resolve().parts[1:]) for run in runs}
    levels = zip(*(each[:-1] for each in words.values()), strict=False)
    shared = len([*itertools.takewhile(lambda folders: len({*folders}) == 1, levels)])
    return {run: f"Dopamine {'/'.join(each[shared:])}".strip() for run, each in words.items()}


def _without_game_and_seed(words: tuple[str, ...]) -> list[str]:
    # A null character holds the game's place, as a number that follows the game is a seed.
    marked = [*words[:-_DEPTH], *(_GAME.sub("\0", word) for word in words[-_DEPTH:])]
    marked[-1:] = [_SEED.sub("", word) for word in marked[-1:]]
    remains = (re.sub(r"[_-]?\0", "", word).strip("_-") for word in marked)
    return [word for word in remains if word]
