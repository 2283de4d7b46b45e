"""A sweep's variants, and which of them are rehearsed to stand for the others."""

import contextlib
import dataclasses
import json
import subprocess
from collections.abc import Collection, Generator, Mapping
from typing import Any, NamedTuple

from munchausen.errors import InputError
from munchausen.storage.configuration import DATA, FREE_SETTINGS, REFERENCE_SCORES, SEEDS, canonical
from munchausen.sweeps import workers
from munchausen.sweeps.footprint import Footprint
from munchausen.sweeps.summaries import RunSummary

_ON_CPU = {"JAX_PLATFORMS": "cpu"}
_ENVIRONMENT = "Environment.id"
_NO_PART_OF_THE_MODEL = {*FREE_SETTINGS, *SEEDS, DATA, REFERENCE_SCORES, _ENVIRONMENT}
_NOT_FOR_EVERY_GAME = ("Atari.mode", "Atari.difficulty", "Runner.initial_weights")


class Variant(NamedTuple):
    """An agent, at one point of the grid, on one task. Its runs differ only in their seed."""

    arguments: dict[str, Any]
    summary: RunSummary


def rehearse(variants: Mapping[str, Variant], new: Collection[str]) -> dict[str, Footprint]:
    """Each variant's footprint. Refuses what its runs would; those that are `new` have runs yet to begin."""
    chosen: dict[tuple, str] = {}
    for name in sorted(variants, key=lambda name: name not in new):
        for case in cases(variants[name].summary):
            chosen.setdefault(case, name)
    rehearsed = {*chosen.values()}
    names = [name for name in variants if name in rehearsed]  # In the sweep's order, each data set is read once.
    requests = [
        {"arguments": variants[name].arguments, "model": _model(variants[name].summary), "is_new": name in new}
        for name in names
    ]
    models = {}
    with contextlib.closing(worker_outcomes(requests)) as outcomes:
        for name, outcome in zip(names, outcomes, strict=True):
            if "refusal" in outcome:
                raise InputError(f"{name}: {outcome['refusal']}")
            if "failure" in outcome:  # Only these runs fail by it, and it must not stop the others.
                print(f"{name} fails as it is built, so its size is not known. {outcome['failure']}", flush=True)
            models[name] = Footprint(**outcome.get("footprint", {}))
    return {
        name: dataclasses.replace(models[chosen[cases(summary)[0]]], data=summary.data_bytes)
        for name, (_, summary) in variants.items()
    }


def cases(summary: RunSummary) -> list[tuple]:
    """What some rehearsal must cover for this variant: first its model on its task, and then perhaps its game."""
    assert summary.configuration
    settings = summary.configuration.settings
    if not summary.is_atari:
        return [(_model(summary), settings.get(_ENVIRONMENT), settings.get(DATA))]
    # All Atari games show the same screen, so one of them stands for the rest.
    found: list[tuple] = [(_model(summary),)]
    particular = [settings.get(name) for name in _NOT_FOR_EVERY_GAME]
    if any(value is not None for value in particular):
        found.append((settings[_ENVIRONMENT], canonical(particular)))
    return found


def _model(summary: RunSummary) -> str:
    """The settings that can change a shape. A rate or a weight matters only by being zero, so a grid of them is one."""
    assert summary.configuration
    shaping = {}
    for name, value in summary.configuration.settings.items():
        if name not in _NO_PART_OF_THE_MODEL:
            is_rate = isinstance(value, float) and 0 < value < 1
            shaping[name] = "a rate" if is_rate else value
    return canonical(shaping)


def worker_outcomes(requests: list[dict[str, Any]], variables: dict[str, str] = _ON_CPU) -> Generator[dict[str, Any]]:
    """One for each request. If the worker dies, that is the failure of one variant, and another worker goes on."""
    done = 0
    while done < len(requests):
        outputs = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with workers.launch("rehearse", {"variants": requests[done:]}, variables, **outputs) as process:
            assert process.stdout
            for line in process.stdout:
                done += 1
                yield json.loads(line)
                if done == len(requests):
                    return
        done += 1
        yield {"failure": f"Its process ended with exit code {process.returncode}."}
