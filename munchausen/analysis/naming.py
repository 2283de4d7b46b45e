"""Makes sure that runs with one agent's name on one environment are that agent's seeds, and nothing else."""

import collections
import dataclasses
import functools
import inspect
import re
from collections.abc import Iterator

from munchausen import agents, envs, losses, networks, offline, replay, runs
from munchausen.analysis.arms import settings_in
from munchausen.analysis.history import History, listing
from munchausen.storage.configuration import Settings, as_text, canonical, to_json
from munchausen.storage.migrations.runs import UNSET_BY_DEFAULT, with_later_settings


def distinct_seeds(histories: list[History], notes: list[str]) -> list[History]:
    """Renames the runs that differ from their agent's usual ones, drops copies, and adds to `notes` what it did."""
    histories = [dataclasses.replace(each, varied=settings_in(each.agent)) for each in histories]
    histories = _with_function_names(_with_one_name_for_each_data_set(histories))
    histories = _with_breaks_named(_with_later_settings(histories), notes)
    histories = _without_copies(_told_apart(histories, notes), notes)
    notes += _on_new_episodes(histories)
    notes += _differences_between_games(histories)
    return histories


def _with_one_name_for_each_data_set(histories: list[History]) -> list[History]:
    """The same episodes may have come from several files."""
    names = {env.rpartition(" #")[2]: env for env in sorted({each.env for each in histories if each.offline})}
    return [
        dataclasses.replace(each, env=names[each.env.rpartition(" #")[2]]) if each.offline else each
        for each in histories
    ]


def _with_function_names(histories: list[History]) -> list[History]:
    """A data set, or an environment that a function makes, keeps its digest only if another has its name."""
    plain = {history.env: re.sub(" #[0-9a-f]+", "", history.env) for history in histories}
    names = collections.Counter(plain.values())
    return [
        dataclasses.replace(each, env=plain[each.env]) if names[plain[each.env]] == 1 else each for each in histories
    ]


def _with_later_settings(histories: list[History]) -> list[History]:
    """Lets an agent's runs from different releases count as its seeds."""
    by_agent = collections.defaultdict(list)
    for history in histories:
        by_agent[history.agent, history.offline].append(history.settings)
    completed = {key: iter(with_later_settings(each, _shipped_defaults())) for key, each in by_agent.items()}
    return [dataclasses.replace(each, settings=next(completed[each.agent, each.offline])) for each in histories]


@functools.cache
def _shipped_defaults() -> Settings:
    """The default of each parameter of a shipped part, where that is a plain value."""
    defaults = {}
    for package in (runs, replay, offline, networks, losses, envs, agents):
        for name in package.__all__:
            part = getattr(package, name)
            if hasattr(part, "__dataclass_fields__") or inspect.isfunction(part):
                for parameter in inspect.signature(part).parameters.values():
                    if isinstance(parameter.default, int | float | str | tuple | None):
                        defaults[f"{name}.{parameter.name}"] = to_json(parameter.default)
    return defaults


def _with_breaks_named(histories: list[History], notes: list[str]) -> list[History]:
    """A broken run is no seed of its agent. It is pooled only with those that were broken in just the same way."""
    result = []
    broken = collections.defaultdict(list)
    for history in histories:
        if history.breaks:
            label = f"{history.agent} ({'; '.join(history.breaks)})"
            broken[label, history.agent].append(history.run)
            history = dataclasses.replace(history, agent=label)
        result.append(history)
    for (label, agent), names in sorted(broken.items()):
        notes.append(
            f"{label} is set apart from {agent}, as it did not train as an unbroken run does: {listing(names)}."
        )
    return result


def _on_new_episodes(histories: list[History]) -> Iterator[str]:
    resumed = [
        f"{history.run} (at step {listing([f'{step:,}' for step in history.new_episodes], 5)})"
        for history in histories
        if history.new_episodes
    ]
    if resumed:
        yield f"Resumed with new episodes, as their environments could not be restored: {listing(resumed)}."


def _told_apart(histories: list[History], notes: list[str]) -> list[History]:
    """On each environment, an agent's usual settings keep its name, and any others are added to theirs."""
    keys = [(history.agent, canonical(history.settings)) for history in histories]
    counts = collections.Counter(keys)
    usual: dict[tuple[str, str], History] = {}
    for _, history in sorted(zip(keys, histories, strict=True), key=lambda pair: (-counts[pair[0]], pair[0])):
        usual.setdefault((history.agent, history.env), history)

    differences = [_differing(history, usual[history.agent, history.env]) for history in histories]
    varied = collections.defaultdict(set)
    for history, names in zip(histories, differences, strict=True):
        varied[history.agent].update(names)

    result = []
    renamed = set()
    for history, names in zip(histories, differences, strict=True):
        first = usual[history.agent, history.env]
        label = ",".join([history.agent, *_values(history, names)])
        if names:
            renamed.add(f"{label} is set apart from {history.agent}, which has {', '.join(_values(first, names))}.")
        values = {name: as_text(name, history.settings.get(name)) for name in sorted(varied[history.agent])}
        result.append(dataclasses.replace(history, agent=label, varied=history.varied | values))
    notes += sorted(renamed)
    return result


def _without_copies(histories: list[History], notes: list[str]) -> list[History]:
    """The longest run of each seed: a second one is the same run again, and no more evidence."""
    kept: dict[tuple, History] = {}
    for history in sorted(histories, key=lambda history: -len(history.rows)):
        kept.setdefault((history.agent, history.env, history.run if history.seed is None else history.seed), history)
    kept_runs = {history.run for history in kept.values()}
    copies = [history.run for history in histories if history.run not in kept_runs]
    if copies:
        notes.append(f"Left out, as repeats of another run's agent, environment and seed: {listing(copies)}.")
    return [history for history in histories if history.run in kept_runs]


def _differences_between_games(histories: list[History]) -> Iterator[str]:
    first: dict[tuple, History] = {}
    names: dict[str, set[str]] = collections.defaultdict(set)
    for history in histories:
        # Another family, or another kind of observation, has other defaults.
        family = history.agent, history.env.rpartition("/")[0], str(history.settings.get("Agent.torso"))
        names[history.agent].update(_differing(history, first.setdefault(family, history)))
    for agent, differing in names.items():
        if differing:
            yield f"The settings of {agent} differ between environments: {listing(sorted(differing))}."


def _differing(one: History, other: History) -> list[str]:
    # Any other setting that only one of them has belongs to a part that the other does not use.
    names = one.settings.keys() & other.settings.keys() | UNSET_BY_DEFAULT
    return sorted(name for name in names if one.settings.get(name) != other.settings.get(name))


def _values(history: History, names: list[str]) -> list[str]:
    return [f"{name}={as_text(name, history.settings.get(name))}" for name in names]
