"""What the table is written in: a rule turns a value, beside all of Dopamine's settings, into bindings here."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from munchausen.config.statements import Reference
from munchausen.errors import InputError


@dataclasses.dataclass(frozen=True)
class NoEffect:
    reason: str
    depends_on_settings: bool = False  # With other settings it would have one, so typing it is a mistake.


Settings = Mapping[str, Any]
Translated = dict[str, Any] | NoEffect
Rule = str | NoEffect | Callable[[Any, Settings], Translated]


def choice(value: Any, options: Mapping[Any, Any]) -> Any:
    name = name_of(value) if isinstance(value, Reference) else value
    if name not in [*options]:
        raise InputError(f"only {', '.join(map(repr, options))} can be translated, not {name!r}.")
    return options[name]


def name_of(reference: Any) -> str | None:
    return reference.name.rpartition(".")[2] if isinstance(reference, Reference) else None


def one_of(options: Mapping[Any, Translated]) -> Rule:
    return lambda value, settings: choice(value, options)


def only(value: Any, otherwise: str) -> Rule:
    """For a setting that exists here only at Dopamine's default."""

    def rule(given: Any, settings: Settings) -> Translated:
        if given != value:
            raise InputError(f"only {value!r} can be translated. {otherwise}".strip())
        return NoEffect("that is how it always is")

    return rule


def apply(rule: Rule, value: Any, settings: Settings) -> Translated:
    if isinstance(rule, str):
        return {rule: value}
    return rule if isinstance(rule, NoEffect) else rule(value, settings)


def unless(condition: Callable[[Settings], Any], reason: str, rule: Rule) -> Rule:
    return lambda value, settings: NoEffect(reason, True) if condition(settings) else apply(rule, value, settings)
