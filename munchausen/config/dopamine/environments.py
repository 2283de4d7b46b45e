"""Dopamine's three ways to make an environment, as Gymnasium ids."""

from typing import Any

import gymnasium

from munchausen.config.dopamine.rules import Rule, Settings, Translated, name_of, one_of, only, unless
from munchausen.errors import InputError


def _gym_id(_: Any, settings: Settings) -> Translated:
    name = settings.get("create_gym_environment.environment_name")
    if name is None:
        raise InputError("it needs create_gym_environment.environment_name.")
    wanted = f"{name}-{settings.get('create_gym_environment.version', 'v0')}"
    current = [spec.id for spec in gymnasium.registry.values() if (spec.namespace, spec.name) == (None, name)]
    return {"Environment.id": current[-1] if current and wanted not in current else wanted}


def _minatar_id(game: Any, settings: Settings) -> Translated:
    return {"Environment.id": f"MinAtar/{str(game).title().replace('_', '')}-v0"}  # v0 has all six actions.


_FAMILIES: dict[str, dict[str, Rule]] = {
    "create_atari_environment": {
        "game_name": lambda game, _: {"Environment.id": f"ALE/{game}-v5"},
        "sticky_actions": one_of(
            {True: {"Atari.sticky_action_probability": 0.25}, False: {"Atari.sticky_action_probability": 0.0}}
        ),
        "use_legacy_gym": only(False, ""),
    },
    "create_gym_environment": {"environment_name": _gym_id, "version": _gym_id, "use_legacy_gym": only(False, "")},
    "create_minatar_env": {
        "game_name": _minatar_id,
        "sticky_actions": only(False, "MinAtar's own is Environment.kwargs = {'sticky_action_prob': 0.25}."),
    },
}


def _in_family(family: str, rule: Rule) -> Rule:
    return unless(
        lambda settings: name_of(settings.get("Runner.create_environment_fn")) not in (None, family),
        "create_environment_fn names another kind of environment",
        rule,
    )


ENVIRONMENT_RULES: dict[str, Rule] = {
    "Runner.create_environment_fn": one_of({family: {} for family in _FAMILIES}),
    **{
        f"{family}.{name}": _in_family(family, rule) for family in _FAMILIES for name, rule in _FAMILIES[family].items()
    },
}
