"""Estimates what policies would earn, from a log and without an environment."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from munchausen.agents import Policy
from munchausen.api.arguments import Bindings, PathLike, as_list
from munchausen.api.stored import imported_function, names_a_function
from munchausen.api.trained import load
from munchausen.columns import rows_of
from munchausen.config.isolation import isolated
from munchausen.config.offline import resolve_dataset
from munchausen.datasets import Dataset, Episodes
from munchausen.datasets.action_spaces import Kind
from munchausen.datasets.fitting import fit, fit_observations, infer_spec
from munchausen.datasets.prepared import PreparedDataset
from munchausen.errors import InputError, brief
from munchausen.estimation import Estimates, estimate_returns
from munchausen.estimation.estimates import check_log
from munchausen.replay.steps import stack_rows
from munchausen.runs import xla
from munchausen.runs.assumptions import content_lines
from munchausen.settings import Count, Share, checked
from munchausen.spec import Spec, Tree
from munchausen.storage.configuration import DATA, Settings
from munchausen.storage.directory import read_manifest

DEFAULT_GAMMA = 0.99
_ROWS_AT_ONCE = 4_096

AnyPolicy = PathLike | Policy | Callable[..., Any]


def estimate(
    dataset: Any,
    policies: AnyPolicy | Sequence[AnyPolicy],
    *,
    gamma: float = DEFAULT_GAMMA,
    seed: int = 0,
    gin_files: PathLike | Sequence[PathLike] = (),
    gin_bindings: Bindings = (),
    network: Any = (),
    trust: bool = False,
    say: Callable[[str], object] = print,
) -> Estimates:
    """Estimates each policy's discounted return, beside that of the policy which made the log.

    Args:
      dataset: The log, as `train_offline` takes it.
      policies: One or several. Each is a run, an export, a loaded policy, or a function from an observation to an
        action, which may be named as "module:name".
      gamma: The discount.
      seed: The seed of the critics and of their shares of the episodes.
      gin_files, gin_bindings: Set `Dataset` and `Table`. Without any, a table is read as the first run read its own.
      network: The policies' parts that were passed as Python objects: one, or a list.
      trust: Whether a run's config.gin may import and call code, to supply such parts.
      say: Gets each line on how the log was read.

    Returns:
      The estimates with their intervals, and notes on how far to trust them.
    """
    gamma = checked("gamma", gamma, Share)
    seed = checked("The seed", seed, Count)
    given = as_list(policies)
    if not given:
        raise InputError("Name at least one policy.")
    with isolated(), xla.cached_compilation():
        settings = [*map(_settings_of, given)]
        data = resolve_dataset(
            dataset, as_list(gin_files), as_list(gin_bindings), trained=next(filter(None, settings), {})
        )
        names = [_name(each, number) for number, each in enumerate(given, 1)]
        opened = [open_policy(each, network, trust=trust) for each in given]
        episodes = data.open()
        for line in content_lines(episodes, "Data"):
            say(line)
        result = estimate_from(data, episodes, names, opened, gamma=gamma, seed=seed)
    digest = episodes.digest()
    fitted_here = [name for name, each in zip(names, settings, strict=True) if each.get(DATA) == digest]
    if not fitted_here:
        return result
    note = f"These episodes also trained {', '.join(fitted_here)}, which may flatter the estimate. Others would not."
    return dataclasses.replace(result, notes=[*result.notes, note])


def open_policy(policy: AnyPolicy, network: Any = (), *, trust: bool = False) -> Policy | Callable:
    if isinstance(policy, PathLike):
        policy = imported_function(policy) if names_a_function(policy) else load(policy, network=network, trust=trust)
    if isinstance(policy, Policy) and policy.has_memory:
        raise InputError("A policy that remembers its episode cannot be estimated: a log has only its own histories.")
    return policy if isinstance(policy, Policy) else checked("A policy", policy, Callable)


def estimate_from(
    dataset: Dataset, episodes: Episodes, names: Sequence[str], policies: Sequence[Any], *, gamma: float, seed: int
) -> Estimates:
    """As `estimate`, for episodes that have been read and policies that have been opened."""
    notes = []
    if episodes.follows_gap.any():
        notes.append(
            f"{episodes.follows_gap.sum():,} time(s) an episode has lost rows. Its steps after those are not used."
        )
        episodes = episodes.only(~episodes.follows_gap)
    check_log(episodes)
    specs = [each.actor.spec for each in policies if isinstance(each, Policy)]
    needed: Kind | None = ("continuous" if specs[0].continuous else "discrete") if specs else None
    # A policy that has learnt from these actions shows that they are of its kind.
    spec, reason = infer_spec(episodes, dataset.actions or needed, needed)
    fitted = fit(episodes, spec, "its own spaces", reason, clip_actions=dataset.clip_actions)
    data = PreparedDataset.of(fitted).standardised()

    rows = data.episodes.observed_rows()
    chosen = np.zeros((len(data.actions), len(policies), *data.actions.shape[1:]), data.actions.dtype)
    for index, (name, policy) in enumerate(zip(names, policies, strict=True)):
        if isinstance(policy, Policy):
            chosen[rows, index] = _actions_of_network(policy, name, data, rows)
        else:
            chosen[rows, index] = _as_logged([*map(policy, _observations_at(data, rows))], name, data.spec)
    stack_size = max((each.actor.network.stack_size for each in policies if isinstance(each, Policy)), default=1)
    result = estimate_returns(data, names, chosen, gamma=gamma, stack_size=stack_size, seed=seed)
    return dataclasses.replace(result, notes=[*notes, *result.notes])


def _actions_of_network(policy: Policy, name: str, data: PreparedDataset, rows: np.ndarray) -> np.ndarray:
    own = policy.actor.spec
    episodes = data.episodes
    if bool(own.continuous) != bool(data.spec.continuous):
        raise InputError(f"{name} has {own.summary()}, and the data {data.spec.summary()}.")
    if own.masked:
        observations = fit(episodes, own, name, "", clip_actions=False).observations
    else:
        observations = fit_observations(episodes, own, name)
    ages = episodes.ages()
    found = []
    for chunk in np.array_split(rows, -(-len(rows) // _ROWS_AT_ONCE)):
        frames = stack_rows(ages, chunk, policy.actor.network.stack_size)
        found.append(policy.act_on_stacks(jax.tree.map(lambda array, frames=frames: array[frames], observations)))
    actions = np.concatenate(found)
    return _as_logged(actions, name, data.spec) if own.continuous else _as_logged(own.codes, name, data.spec)[actions]


def _observations_at(data: PreparedDataset, rows: np.ndarray) -> Any:
    """Each as a function of the user's gets it: as the environment would give it, or as a table's row."""
    seen: Tree = data.spec.seen(data.observations)
    if data.episodes.observation_columns:
        return rows_of(seen[rows], data.episodes.observation_columns)
    return (jax.tree.map(functools.partial(np.take, indices=row, axis=0), seen) for row in rows)


def _as_logged(actions: Any, name: str, spec: Spec) -> np.ndarray:
    """Actions in the environment's terms, as the data has its own. A code that it lacks comes after its last."""
    if spec.continuous:
        numbers = np.array(actions, np.float32).reshape(len(actions), -1)
        if numbers.shape[1] != spec.num_actions or not np.isfinite(numbers).all():
            raise InputError(
                f"The data's actions are {spec.num_actions} number(s), and {name} gives {brief(actions[0])}."
            )
        return spec.to_unit(numbers)
    places = {_as_key(code): place for place, code in enumerate(spec.codes)}
    indices = np.array([places.get(_as_key(action), spec.num_actions) for action in actions])
    if (indices == spec.num_actions).all():
        raise InputError(f"The data has none of the actions of {name}, such as {brief(repr(actions[0]))}.")
    return indices


def _as_key(code: Any) -> tuple:
    """Fractions are compared in the precision that the data has."""
    numbers = np.ravel(code)
    return tuple((numbers.astype(np.float32) if numbers.dtype.kind == "f" else numbers).tolist())


def _name(policy: Any, number: int) -> str:
    if isinstance(policy, PathLike):
        return os.fspath(policy)
    name = getattr(policy, "__name__", "")
    return name if name.isidentifier() else f"policy {number}"


def _settings_of(policy: Any) -> Settings:
    """A run's settings. Any other policy has none."""
    is_run = isinstance(policy, PathLike) and Path(policy).expanduser().is_dir()
    manifest = read_manifest(Path(policy).expanduser()) if is_run else None
    return manifest.settings if manifest else {}
