"""Hands bindings to gin, once their macros and references are checked and their secrets are marked."""

import collections
import dataclasses
import graphlib
from collections.abc import Iterable, Sequence
from typing import Any

import gin

from munchausen import redaction
from munchausen.config.names import SHIPPED
from munchausen.config.statements import ENVIRONMENT_MACRO, MACRO, Binding, Key, leaves, macro_name, map_leaves
from munchausen.errors import InputError, unknown


def bind(layers: Iterable[Binding], already_bound: dict[Key, Binding] | None = None) -> dict[Key, Binding]:
    """Binds the last binding of each key, and returns those. `already_bound` is the result of an earlier call."""
    if already_bound is None:
        gin.clear_config()
    winners = {binding.key: binding for binding in layers}
    _check_references(list(winners.values()))
    secret_macros = _secret_macros(list(winners.values()))
    for key, binding in winners.items():
        if not already_bound or already_bound.get(key) is not binding:
            gin.bind_parameter(key, _marked(_with_environment_variables(binding), secret_macros))
    return winners


def build(part: str, **arguments: Any) -> Any:
    """A shipped part, with what is bound for it."""
    return SHIPPED[part](**arguments)


def spelling_out_secrets(bindings: Sequence[Binding]) -> list[Binding]:
    """The bindings that hold a secret themselves, and do not read it from an environment variable."""
    secret_macros = _secret_macros(bindings)
    return [binding for binding in bindings if redaction.has_secret(_marked(binding, secret_macros))]


def _check_references(bindings: Sequence[Binding]) -> None:
    """Refuses an unknown macro, and a macro or a part that needs itself, as in `Agent.torso = @Agent()`."""
    macros = {binding.name: binding for binding in bindings if binding.key[1] == MACRO}
    needs = collections.defaultdict(set)  # The nodes are the parts' full names, and %NAME for the macros.
    for binding in bindings:
        scope, selector, _ = binding.key
        node = f"%{scope}" if selector == MACRO else f"{scope}/{selector}"
        for reference in gin.config.iterate_references([binding.value]):
            macro = macro_name(reference)
            if macro is None:
                if reference.evaluate:
                    needs[node].add("/".join(reference.config_key))
            elif macro in macros:
                needs[node].add(f"%{macro}")
            elif not macro.startswith(ENVIRONMENT_MACRO):
                raise unknown(f"macro ({binding.place}):", macro, macros)
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        if all(node.startswith("%") for node in cycle):
            first = macros[cycle[0].removeprefix("%")]
            raise InputError(
                f"The macro {first.name} is defined by itself ({first.place}). A later line replaces an earlier."
            ) from None
        names = " needs ".join(node.rpartition(".")[2] for node in cycle)
        raise InputError(f"The bindings make a part out of itself: {names}.") from None


def _with_environment_variables(binding: Binding) -> Binding:
    def read(leaf: Any) -> Any:
        name = macro_name(leaf) or ""
        if not name.startswith(ENVIRONMENT_MACRO):
            return leaf
        return redaction.from_environment(name.removeprefix(ENVIRONMENT_MACRO), binding.statement.name)

    return dataclasses.replace(binding, value=map_leaves(read, binding.value))


def _marked(binding: Binding, secret_macros: set[str]) -> Any:
    """The binding's value, with each secret in it made a `redaction.Secret`."""
    scope, selector, parameter = binding.key
    if selector == MACRO:
        parameter = "secret" if scope in secret_macros else scope
    return redaction.marked(parameter, binding.value, (binding.statement.name,))


def _secret_macros(bindings: Sequence[Binding]) -> set[str]:
    """The macros that stand under a secret's name, such as `X` in `{'token': %X}`, and those that they stand for."""

    def as_text(leaf: Any) -> str | None:
        # With its name as text in its place, a macro is marked just where a secret would be.
        return f"%{macro_name(leaf)}" if macro_name(leaf) else None

    stand_ins = [dataclasses.replace(each, value=map_leaves(as_text, each.value)) for each in bindings]
    stand_ins = [each for each in stand_ins if any(leaves(each.value))]
    found: set[str] = set()
    while True:
        marked = leaves([_marked(each, found) for each in stand_ins])
        secret = {str(leaf).removeprefix("%") for leaf in marked if isinstance(leaf, redaction.Secret)}
        if secret <= found:
            return found
        found |= secret
