"""Runs a command: calls the API, which is imported only then, and prints what it returns."""

import contextlib
import dataclasses
import json
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import munchausen
from munchausen.cli.parsers import parse
from munchausen.config import catalog
from munchausen.errors import InputError, MunchausenError
from munchausen.suites import SUITES

_ENVIRONMENTS = {
    "ALE/Pong-v5": "any Atari game, under Dopamine's protocol",
    "MinAtar/Breakout-v1": "also Asterix, Freeway, Seaquest and SpaceInvaders (the minatar extra)",
    "CartPole-v1": "any Gymnasium environment with discrete actions",
    "gymnax/CartPole-v1": "any of gymnax's, with the whole run compiled (the gymnax extra)",
    "my_module:MyEnv-v0": "your own, registered by my_module.py in the working directory",
}
_ON_DEFAULTS = (
    "After a #, other defaults follow by domain: "
    + ", ".join(f"{domain} ({use})" for domain, use in catalog.DOMAIN_USES.items())
    + ". An agent's gin file may set yet others. A run's config.gin has the values in effect."
)


def main(argv: Sequence[str] | None = None) -> None:
    arguments = parse([*(sys.argv[1:] if argv is None else argv)])
    try:
        _COMMANDS[arguments.pop("command")](**arguments)
    except MunchausenError as error:
        print(f"munchausen: {error.message}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def _train(dopamine_agent: str | None = None, **arguments: Any) -> None:
    if dopamine_agent:
        arguments["gin_bindings"] = [f"Agent.name = {dopamine_agent.lower()!r}", *arguments.get("gin_bindings", [])]
    munchausen.train(**arguments)


def _list(part: str | None = None) -> None:
    if part == "parts":
        _list_parts()
    elif part:
        _list_bindings(part)
    else:
        _list_choices()


def _print_summaries(summaries: dict[str, str]) -> None:
    for name, summary in summaries.items():
        print(f"  {name:<27}{summary}")


def _list_parts() -> None:
    from munchausen.config import reference

    _print_summaries(reference.parts())


def _list_bindings(part: str) -> None:
    from munchausen.config import reference  # It imports JAX, for which a plain `list` should not wait.

    paragraphs = [reference.summary(part)]
    for entry in reference.entries(part):
        binding = f"{entry.name} = {entry.default}" if entry.default else entry.name
        others = "; ".join(f"{value} on {', '.join(domains)}" for value, domains in entry.in_domains.items())
        meaning = textwrap.indent(textwrap.fill(entry.meaning, 100), "    ")
        paragraphs.append(f"{binding}  # {others}\n{meaning}" if others else f"{binding}\n{meaning}")
    print("\n\n".join([*paragraphs, textwrap.fill(_ON_DEFAULTS, 100)]))


def _list_choices() -> None:
    def shipped(command: str) -> dict[str, str]:
        return {name: catalog.summary(path) for name, path in catalog.files(command).items()}

    suites = {name: f"{len(envs)} environments: {envs[0]} to {envs[-1]}" for name, envs in SUITES.items()}
    sections = {
        "Agents": shipped("train"),
        "\nOffline agents, besides those": shipped("offline"),
        "\nLanguage models, for pretrain": shipped("pretrain"),
        "\nStudies, for sweep": shipped("sweep"),
        "\nEnvironments": _ENVIRONMENTS,
        "\nSuites, for sweeps": suites,
    }
    for title, entries in sections.items():
        print(title)
        _print_summaries(entries)
    print("\n`munchausen list parts` lists what can be bound, and `munchausen list Agent` explains one part.")


def _collect(**arguments: Any) -> None:
    data = munchausen.collect(**arguments)
    mean = f", whose mean return is {sum(data.returns) / len(data.returns):,.2f}" if data.returns else ""
    print(f"Wrote {data.directory}: {data.steps:,} steps, with {len(data.returns):,} whole episode(s){mean}")


def _evaluate(as_json: bool = False, **arguments: Any) -> None:
    result = munchausen.evaluate(**arguments)
    if as_json:
        offline = {"normalised_score": result.normalised_score} if result.references else {}
        stated = {name: value for name, value in vars(result).items() if value is not None}
        print(json.dumps({"mean_return": result.mean_return, "interval": result.interval} | offline | stated))
        return
    interval = " (95% interval {:,.2f} to {:,.2f})".format(*result.interval) if result.interval else ""
    target = "" if result.target_return is None else f", aiming at {result.target_return:,g}"
    print(f"Mean return {result.mean_return:,.2f}{interval} over {len(result.returns)} episode(s){target}")
    if result.cut:
        print(
            f"{result.cut} of them had not ended after {max(result.lengths):,} steps, and count with their return so "
            "far. Bind Runner.max_steps_per_episode for another limit."
        )
    if result.info:
        print("Means of the last info: " + ", ".join(f"{name} {value:,.4g}" for name, value in result.info.items()))
    if result.references:
        print(f"Normalised score {result.normalised_score:,.1f} ({result.references[0]})")


def _estimate(as_json: bool = False, **arguments: Any) -> None:
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        result = munchausen.estimate(**arguments)
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
    else:
        print(f"\n{result}\n")
    for note in result.notes:
        print(f"Note: {note}", file=sys.stderr if as_json else sys.stdout)


def _export(**arguments: Any) -> None:
    print(f"Wrote {munchausen.export(**arguments)}")


def _sweep(**arguments: Any) -> None:
    if "slurm" in arguments:
        options = (option.partition("=") for option in arguments["slurm"])
        arguments["slurm"] = {name: value if equals else True for name, equals, value in options}
    if munchausen.sweep(**arguments).failures:
        sys.exit(1)


def _report(out: str = "report.html", as_json: bool = False, **arguments: Any) -> None:
    comparison = munchausen.report(out=out, **arguments)
    from munchausen.analysis import answer  # It needs an extra, which `report` has asked for by now.

    print(f"{answer.headline(comparison)}. {answer.certainty(comparison)}".strip(), file=sys.stderr)
    for note in comparison.notes:
        print(f"Note: {note}", file=sys.stderr)
    page = Path(out).expanduser()
    numbers = page.with_suffix(".json")
    print(numbers.read_text() if as_json else f"Wrote {page}, {numbers} and {page.with_suffix('.csv')}")


_COMMANDS: dict[str, Any] = {
    "train": _train,
    "offline": lambda dataset, **arguments: munchausen.train_offline(dataset=dataset or None, **arguments),
    "pretrain": lambda **arguments: munchausen.pretrain(**arguments),
    "collect": _collect,
    "list": _list,
    "evaluate": _evaluate,
    "estimate": _estimate,
    "export": _export,
    "sweep": _sweep,
    "report": _report,
}
