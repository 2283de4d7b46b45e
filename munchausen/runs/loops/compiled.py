"""The offline loop. A round starts some updates, and reads the metrics of the round before."""

import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from munchausen.agents import Agent
from munchausen.agents.value.forward import has_own_convolutions
from munchausen.datasets import Episodes
from munchausen.datasets.prepared import Split
from munchausen.offline.baselines.value_based import ValueLearner
from munchausen.offline.learning import OfflineLearner
from munchausen.offline.scores import Scores
from munchausen.offline.updates import Updates
from munchausen.runs.assumptions import spaces_line, support_lines
from munchausen.runs.evaluation import PATIENCE_STEPS, Evaluator
from munchausen.runs.experiment import TRAINING
from munchausen.runs.loops.updates import Call
from munchausen.runs.offline import OfflineExperiment, OfflineRunner
from munchausen.runs.tally import Tally
from munchausen.runs.training import AnyLoop
from munchausen.spec import Spec, Tree
from munchausen.storage.configuration import Configuration
from munchausen.storage.descriptions import describe, rebuild
from munchausen.storage.directory import Departure
from munchausen.storage.metrics import Row
from munchausen.storage.trees import finite_copy, from_named
from munchausen.storage.weights import Weights
from munchausen.transformers.language.pretraining import LanguageModel

_LEAST_PATIENCE = 1_000


class OfflineLoop(AnyLoop):
    """An offline run's live state. Building one opens the data, unless `episodes` are given, and checks it all."""

    runner: OfflineRunner

    def __init__(self, experiment: OfflineExperiment, episodes: Episodes | None = None) -> None:
        self.experiment, self.runner = experiment, (runner := experiment.runner)
        self._facts: dict[str, str] = {}
        self._classes: list[type] = []
        self.scores = Scores(None)
        self._split: Split | None = None
        self._notes: list[str] = []
        self._inherits_scaling = False
        self._use(self._prepare(episodes))

        # The data's episodes tell how long one may take in an environment that has no time limit.
        self._longest_episode, least_patience = 0, _LEAST_PATIENCE
        if self._split:
            lengths = self._split.episodes.lengths
            self._longest_episode = int(lengths[self._split.episodes.terminated].max(initial=0))
            least_patience = int(lengths.max().clip(_LEAST_PATIENCE, PATIENCE_STEPS))
        self._evaluator = Evaluator(experiment.environment, runner, least_patience=least_patience)
        self.steps = self.updates = 0
        self.tally = Tally()
        self._calls: list[Call] = []
        self._watched: dict[str, Any] = {}

    def start(self, initial: Weights | None = None) -> None:
        self._adopt_scaling(initial.spec if initial else None)
        self._check(done=0)
        given = self.learner.pretrained() | ({"params": initial.starting_params(self.learner.actor)} if initial else {})
        self.state = self.updater.init(given)

    def assumptions(self) -> list[str]:
        lines = [*self._notes]
        if self._split:
            lines.append(spaces_line(self._split.spec, is_inherited=self._inherits_scaling))
        if isinstance(self.runner.agent, Agent):
            lines += support_lines(self.runner.agent.head, self.learner.actor.head)
        return [*lines, *self.learner.notes]

    def round(self) -> None:
        # Only a run whose iterations were changed by force is ever out of step.
        fits = self.tally.steps + self.per_call <= self.runner.training_steps
        count = self.per_call if fits and not self.updates % self.per_call else 1
        self.state, metrics = self.updater.dispatch(self.state, self.updates, count)
        self.settle()
        self.steps = self.updates = self.updates + count
        self.tally.steps += count
        self._calls = [Call(self.steps, metrics)]

    def settle(self) -> None:
        for call in self._calls:
            self.tally.add_metrics(metrics := call.metrics())
            self.learner.watch(metrics, self._watched)
        self._calls = []

    def row(self, iteration: int, safe_point: Callable[[], None]) -> Row:
        row = self.tally.averages(sorted(self.tally.counts))
        held_out = self.updater.held_out(self.state, self.updates)
        row |= {f"held_out_{name}": value if math.isfinite(value) else None for name, value in held_out.items()}
        results = {}
        for suffix, actor in self.learner.actors().items():
            if result := self._evaluator.play(
                actor, self.state["params"], iteration, safe_point, self._longest_episode
            ):
                results[suffix] = result
        coverage = self._evaluator.coverage(next(iter(results.values()))) if results else {}
        return row | self.learner.conclude(row) | self.scores.add(results) | coverage

    def snapshot(self) -> Tree:
        self.settle()
        return {
            "learner": finite_copy(self.state, self.steps),
            "steps": self.steps,
            "scaling": describe(self._split.spec) if self._split and self._inherits_scaling else None,
            "tally": dataclasses.asdict(self.tally),
            "best_return": self.scores.best,
            "watched": copy.deepcopy(self._watched),
        }

    def restore(self, snapshot: Tree) -> list[Departure]:
        self._adopt_scaling(rebuild(snapshot.get("scaling")))
        self._check(done=snapshot["steps"])
        self.state = jax.tree.map(jax.numpy.array, from_named(snapshot["learner"], self.updater.state_shapes))
        self.steps = self.updates = snapshot["steps"]
        self.tally, self.scores.best = Tally.restored(snapshot["tally"]), snapshot["best_return"]
        self._watched = snapshot["watched"]
        return []

    def weights(self, snapshot: Tree) -> Weights:
        runner, actor, environment = self.runner, self.learner.actor, self.experiment.environment
        references = self.scores.references
        return Weights.of(
            snapshot, runner.name, actor, environment, runner.max_steps_per_episode, references=references
        )

    def attachments(self) -> dict[str, Tree]:
        return self.learner.attachments(self.state)

    def configuration(self, given: Configuration | None) -> Configuration:
        configuration = (given or Configuration.of(self.experiment)).with_code(self._classes)
        return configuration.with_settings(self._facts)

    def close(self) -> None:
        self._evaluator.close()

    def _check(self, done: int) -> None:
        self.updater.check(self.per_call, range(done, self.runner.num_iterations * self.runner.training_steps))

    def _prepare(self, episodes: Episodes | None) -> OfflineLearner:
        experiment, agent, spec, time_limit = self.experiment, self.runner.agent, None, None
        if isinstance(agent, LanguageModel):
            self._facts = agent.facts()
            return agent.learner(self.runner.held_out_share)
        assert experiment.dataset, "An agent needs a data set."
        if experiment.environment:
            probe = experiment.environment.probe()
            spec, time_limit, self._classes = probe.spec, probe.time_limit, probe.classes
        episodes = episodes or experiment.dataset.open(self.runner.max_steps_per_episode or time_limit)
        split, self.scores = experiment.split(episodes, spec), Scores(experiment.references(episodes))
        self._facts = experiment.facts(episodes)
        self._notes += self.scores.describe(split, experiment.environment)
        return self._learner_on(split)

    def _learner_on(self, split: Split) -> OfflineLearner:
        self._split, agent = split, self.runner.agent
        if isinstance(agent, Agent):
            return ValueLearner(agent, split, self.runner.initial_weights)
        assert not isinstance(agent, LanguageModel)
        return agent.learner(split)

    def _use(self, learner: OfflineLearner) -> None:
        self.learner = learner
        seed = int(np.random.default_rng([self.runner.seed, TRAINING]).integers(2**32))
        self.updater = Updates(learner, self.runner.batch_size, seed)
        # XLA is slow on the gradients of a user's convolutions inside a loop.
        is_slow = jax.default_backend() == "cpu" and has_own_convolutions(learner.actor)
        self.per_call = self.updater.per_call(self.runner.training_steps, in_a_loop=not is_slow)

    def _adopt_scaling(self, learnt: Spec | None) -> None:
        """Reads observations as the initial weights learnt to, and not by this data's own statistics."""
        if learnt and self._split:
            self._inherits_scaling = True
            split = dataclasses.replace(self._split, spec=self._split.spec.scaled_as(learnt))
            del self.learner, self.updater  # The device may have no room for the data twice.
            self._use(self._learner_on(split))
