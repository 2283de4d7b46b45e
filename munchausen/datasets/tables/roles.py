"""Decides what each column of a table stands for, from `Table`'s settings and the columns' names."""

import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import Literal

from munchausen.datasets.episodes import ACTIONS, OBSERVATIONS, REWARDS
from munchausen.datasets.keys import (
    DONES,
    FIRSTS,
    IDS,
    LASTS,
    LOOSE_NAMES,
    MASKS,
    NAMES,
    NEXT,
    PROPENSITIES,
    TERMINALS,
    TIMEOUTS,
    TIMES,
)
from munchausen.errors import InputError, listed, unknown
from munchausen.settings import Checked

Roles = dict[str, list[str]]  # The columns that fill each role.

_SETTINGS = {
    IDS: "episode",
    TIMES: "time",
    ACTIONS: "action",
    REWARDS: "reward",
    TERMINALS: "terminal",
    PROPENSITIES: "propensity",
}
_WITHOUT_SETTING = (TIMEOUTS, DONES, LASTS, FIRSTS, MASKS)
_OUTCOMES = (ACTIONS, REWARDS, PROPENSITIES, TERMINALS, TIMEOUTS, DONES)
_PART_NUMBER = re.compile(r"(_?\d+|_[a-z])$")  # As in action_0, action[0] and action_x.
_ROW_NUMBERS = re.compile(r"unnamed_\d+|index|")  # What pandas calls an index that it has saved.
# No policy knows these when it acts.
_FROM_THE_FUTURE = re.compile(
    r"next_.*|.*_next|(returns?|rewards?)_to_go|rtg|((episode|ep|total|cumulative|cum|discounted|final)_)?returns?|"
    r"(episode|ep|total|cumulative|cum|discounted|final)_rewards?|(episode|ep)_(length|len)"
)


@dataclasses.dataclass(frozen=True)
class Table(Checked):
    """The names of a table's columns. With None, a column is found by its usual names.

    Args:
        episode: Tells the episodes apart. If nothing marks episodes, each row is one decision.
        time: Orders an episode's rows, by numbers or dates.
        observations: What the policy sees. By default these are the other columns, in the table's order.
        categories: Columns of codes, which would otherwise be read as quantities.
        action: One column, or several.
        reward: The reward that followed the row's action.
        terminal: Flags the rows after which no reward can follow.
        propensity: The probability with which the logging policy took the row's action.
        ends: What an episode's last row is, where no column says. With None it is a termination, except at a known
            time limit.
    """

    episode: str | None = None
    time: str | None = None
    observations: str | tuple[str, ...] | None = None
    categories: str | tuple[str, ...] | None = None
    action: str | tuple[str, ...] | None = None
    reward: str | None = None
    terminal: str | None = None
    propensity: str | None = None
    ends: Literal["terminal", "timeout"] | None = None

    def roles(self, columns: Sequence[str], ignored: Collection[str]) -> Roles:
        """The roles that have any column."""
        roles = {role: self.named(setting, columns) for role, setting in _SETTINGS.items()}
        taken = [name for names in roles.values() for name in names]
        observations = self.named("observations", columns)
        # The time, for one, may be an observation too. What follows the action may not.
        outcomes = [name for role in (ACTIONS, REWARDS, TERMINALS) for name in roles[role]]
        if twice := [name for name in taken if taken.count(name) > 1 or (name in outcomes and name in observations)]:
            raise InputError(f"Table's settings give its column {twice[0]!r} two roles.")

        free = [name for name in columns if name not in taken and name not in ignored]
        for role in (*_SETTINGS, *_WITHOUT_SETTING):
            if not roles.get(role):
                roles[role] = _usual(role, [name for name in free if role in (IDS, TIMES) or name not in observations])
                free = [name for name in free if name not in roles[role]]
        if not roles[ACTIONS]:
            raise InputError(f"Bind Table.action to the column of its actions. Its header has {listed(columns, 20)}.")
        roles[OBSERVATIONS] = observations or [name for name in free if _may_be_observed(name)]
        if not (observations or roles[PROPENSITIES]):
            for name in [name for name in roles[OBSERVATIONS] if plain(name) in ("prob", "probability")]:
                raise InputError(
                    f"Its column {name!r} may be the logged action's probability. If so, bind Table.propensity = "
                    f"{name!r}. If not, list it in Table.observations."
                )
        roles[NEXT] = _successors(roles[OBSERVATIONS], free)
        return {role: names for role, names in roles.items() if names}

    def named(self, setting: str, columns: Sequence[str]) -> list[str]:
        """The columns that a setting names. The name of a column of lists stands for all of its parts."""
        value = getattr(self, setting)
        found = []
        for name in [value] if isinstance(value, str) else value or ():
            parts = [each for each in columns if re.fullmatch(rf"{re.escape(name.strip())}(\[\d+])?", each)]
            if not parts:
                raise unknown(f"column in Table.{setting}:", name, columns, f"There are {listed(columns, 20)}.")
            found += parts
        return found


def plain(name: str) -> str:
    """A name in lower case, with its words joined by underscores: 'Episode ID' and 'episodeId' are 'episode_id'."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))).lower()


def _usual(role: str, columns: Sequence[str]) -> list[str]:
    """The columns that have one of the role's names, or else one of its loose ones."""
    for names in (NAMES[role], LOOSE_NAMES.get(role, [])):
        known = {plain(name) for name in names}
        found = [name for name in columns if plain(name) in known]
        if len(found) > 1:
            advice = f"Table.{_SETTINGS[role]} to one" if role in _SETTINGS else "Dataset.ignored_keys to the others"
            raise InputError(f"Its columns {listed(found)} could each hold the {role}. Bind {advice} of them.")
        if not found and role in (ACTIONS, MASKS) and names is NAMES[role]:
            found = [name for name in columns if _PART_NUMBER.sub("", plain(name)) in known]
            found.sort(key=lambda name: (len(name), name))  # So action_2 comes before action_10, in any table.
        if found:
            return found
    return []


def _may_be_observed(name: str) -> bool:
    name = plain(name)
    is_second_clock = name in LOOSE_NAMES[TIMES] and name != "time"  # That may well be the time of day.
    # Another column has taken this one's role, and it still tells what happened.
    is_outcome = any(name in NAMES[role] for role in _OUTCOMES) or name in LOOSE_NAMES[REWARDS]
    return not (is_second_clock or is_outcome or _ROW_NUMBERS.fullmatch(name) or _FROM_THE_FUTURE.fullmatch(name))


def _successors(observations: Sequence[str], columns: Sequence[str]) -> list[str]:
    """The column that holds each observation's next value, if all of them have one."""
    by_plain_name = {plain(name): name for name in columns}
    names = [plain(name) for name in observations]
    found = [by_plain_name.get(f"next_{name}") or by_plain_name.get(f"{name}_next") or "" for name in names]
    return found if all(found) else []
