"""Any value-based agent on a data set: the online learner, with batches from the device."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
from jax import Array

from munchausen.agents import Agent, Learner, LearnerState
from munchausen.agents.value.support import ClippingWatch, fit_support, with_support
from munchausen.datasets.prepared import Split, Transitions
from munchausen.errors import InputError
from munchausen.losses import Categorical
from munchausen.losses.categorical import OUTSIDE_SUPPORT
from munchausen.offline.learning import Metrics, OfflineLearner, State
from munchausen.replay import Batch, Uniform
from munchausen.spec import Spec
from munchausen.storage.weights import Weights


def check_value_based(agent: Agent, spec: Spec) -> None:
    agent.network(spec)  # It refuses continuous actions.
    if not isinstance(agent.sampler, Uniform) or agent.hooks:
        raise InputError("Offline, batches are drawn uniformly and no hook runs: unbind Agent.sampler and Agent.hooks.")


class ValueLearner(OfflineLearner):
    """Offline there are no steps to count, so each of the agent's periods counts updates."""

    passes = 4

    def __init__(self, agent: Agent, split: Split, initial_weights: str | None) -> None:
        agent, transitions = (
            dataclasses.replace(agent, min_replay_history=0, update_period=1),
            Transitions(split, agent.gamma),
        )
        if isinstance(head := agent.head, Categorical) and not head.has_support:
            learnt_on = initial_weights and Weights.read(Path(initial_weights).expanduser()).support
            support = learnt_on or fit_support(head, transitions, int(split.episodes.lengths.max()))
            agent = dataclasses.replace(agent, head=with_support(head, support))
        self.actor, self._learner = agent.actor(split.spec), Learner(agent, split.spec)
        self.data = transitions.table(agent.stack_size, agent.update_horizon)
        self.rows, self.held_out_rows = transitions.rows, transitions.held_out_rows

    def init(self, key: Array, given: State) -> State:
        return self._learner.init(key, given.get("params"))._asdict()

    def update(self, state: State, batch: Batch, key: Array) -> tuple[State, Metrics]:
        stepped, report = self._learner.update(LearnerState(**state), batch, key)
        return stepped._asdict(), report.metrics

    def watch(self, metrics: dict[str, np.ndarray], memory: dict[str, Any]) -> None:
        if isinstance(head := self.actor.head, Categorical) and not head.allow_clipping:
            watch = ClippingWatch(**memory)
            watch.observe(head, metrics[OUTSIDE_SUPPORT])
            memory.update(dataclasses.asdict(watch))
