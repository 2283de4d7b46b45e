"""The one loop. A round steps the environments, chooses their next actions, and starts learning.

The actions are asked for before the updates, so they never wait for them, and the next round's
emulation runs while the device learns. The lag is exactly one round, and so is reproducible.
"""

import collections
import dataclasses
from collections.abc import Callable
from fractions import Fraction

import jax
import numpy as np

from munchausen.agents import Agent, Learner
from munchausen.agents.epsilon import epsilon_greedy
from munchausen.agents.value.forward import has_own_convolutions
from munchausen.agents.value.support import ClippingWatch, Support, fit_support, with_support
from munchausen.envs import EnvBatch, Step
from munchausen.envs.batch import check_finite
from munchausen.errors import InputError
from munchausen.losses import Categorical
from munchausen.losses.categorical import OUTSIDE_SUPPORT
from munchausen.runs.assumptions import episodes_line, spaces_line, support_lines
from munchausen.runs.evaluation import Evaluator, patience
from munchausen.runs.experiment import ENVIRONMENTS, HOOKS, TRAINING, Experiment, Runner
from munchausen.runs.hooks import HookCaller
from munchausen.runs.loops.updates import Call, Updater
from munchausen.runs.progress import say
from munchausen.runs.tally import Tally
from munchausen.runs.training import AnyLoop
from munchausen.spec import MASK, Spec, Tree
from munchausen.storage.configuration import Configuration
from munchausen.storage.descriptions import describe, rebuild
from munchausen.storage.directory import Departure
from munchausen.storage.fingerprints import is_user_defined
from munchausen.storage.metrics import Row
from munchausen.storage.segments import SavedReplay
from munchausen.storage.trees import finite_copy, from_named, to_named
from munchausen.storage.weights import Weights


class Loop(AnyLoop):
    """A run's live state. Building one checks the experiment; `start` or `restore` makes it ready."""

    runner: Runner
    recent_returns: collections.deque[float]

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        runner = experiment.runner
        self.envs = EnvBatch(experiment.environment, runner.num_envs, runner.max_steps_per_episode)
        self._evaluator = Evaluator(experiment.environment, runner, runner.evaluation_steps, runner.num_envs)
        try:
            self._evaluator.open(training_envs=runner.num_envs)
            self._build()
        except BaseException:  # A simulator that stayed open could not be opened by the next attempt.
            self.close()
            raise

    def _build(self) -> None:
        experiment = self.experiment
        runner, agent = experiment.runner, experiment.agent
        self.ring = experiment.replay.create(
            self.envs.spec,
            streams=runner.num_envs,
            stack_size=agent.stack_size,
            horizon=agent.update_horizon,
            gamma=agent.gamma,
            sampler=agent.sampler,
        )
        self.runner = runner
        self.saved_replay = SavedReplay(self.ring, is_saved=runner.checkpoint_replay, is_kept=runner.keep_replay)
        self._hooks: list[HookCaller] = []
        self._use(agent, self.envs.spec)
        # Tracing finds a part with the wrong shapes now, and is reused by the first real call.
        self._init = jax.jit(lambda seed, *params: self._learner.init(jax.random.key(seed), *params))
        self.state_shapes = self._init.eval_shape(np.uint32(0))
        self._traced = self.updater.trace(self.state_shapes)
        self.actor.check(self.state_shapes.params, runner.num_envs)
        self.metric_names = list(self._traced.out_info[1].metrics)
        for index, hook in enumerate(agent.hooks):
            caller = HookCaller(hook, index, self._learner, self.ring, self.state_shapes, {*self.metric_names})
            self._hooks.append(caller)
            self.metric_names += caller.metric_names

        self.steps = self.updates = 0
        self.tally, self.recent_returns = Tally(), collections.deque(maxlen=100)
        self._rng = np.random.default_rng([runner.seed, TRAINING])
        self._warm_up_start = 0
        self._longest_episode = 0
        self._inherits_scaling = False
        self._debt = 0  # Steps since warm-up that have had no update, in the agent's exact fraction.
        self._watch = ClippingWatch()
        self._actions = np.zeros(runner.num_envs, np.int32)
        self._was_random = np.zeros(runner.num_envs, bool)
        self._calls: list[Call] = []
        self._priorities: list[tuple[np.ndarray, np.ndarray]] = []

    def start(self, initial: Weights | None = None) -> None:
        """Begins a new run, from any `initial` weights, with the support and the scaling that they were learnt on."""
        self.updater.check_memory(self.state_shapes, self._traced)
        params = []
        if initial:
            self._adopt_support(initial.support)
            self._adopt_scaling(initial.spec)
            params.append(initial.starting_params(self.actor))
        self.learner_state = self._init(self._rng.integers(2**32, dtype=np.uint32), *params)
        self._begin_episodes()

    def assumptions(self) -> list[str]:
        runner = self.runner
        lines = [
            spaces_line(self.actor.spec, is_inherited=self._inherits_scaling),
            episodes_line(self.envs.time_limit, clip_rewards=runner.clip_rewards),
            *self.envs.backend.notes,
        ]
        return lines + support_lines(self.experiment.agent.head, self.agent.head)

    def round(self) -> None:
        """Takes one step in every environment, and starts the updates that this makes due."""
        step = self.envs.step(self._actions)
        self._record(step)
        chosen = self._choose()
        if send := self.envs.backend.send:  # An emulator with threads of its own works while batches are drawn.
            self._randomise(chosen)
            send(self._actions)
            calls = self._learn()
        else:  # This thread will be busy with the environments, so the device gets its work first.
            calls = self._learn()
            self._randomise(chosen)
        # The actions came after the last round's updates, so those are done, and reading them costs no wait.
        self.settle()
        for rows, priorities in self._priorities:
            self.ring.set_priorities(rows, priorities)
        self._calls, self._priorities = calls, []

    def settle(self) -> None:
        """Waits for the updates under way and tallies them. Their priorities keep their turn."""
        for call in self._calls:
            metrics = call.metrics()
            self.tally.add_metrics(metrics)
            if call.rows is None:
                continue
            self._priorities.append((call.rows, np.asarray(call.priorities)))
            if isinstance(head := self.agent.head, Categorical) and not head.allow_clipping:
                self._watch.observe(head, metrics[OUTSIDE_SUPPORT])
        self._calls = []

    def row(self, iteration: int, safe_point: Callable[[], None]) -> Row:
        """The metrics of the iteration that has just ended, with its evaluation."""
        row = self.tally.averages(self.metric_names) | {"epsilon": self.agent.epsilon(self.steps)}
        params = self.learner_state.params
        if result := self._evaluator.play(self.actor, params, iteration, safe_point, self._longest_episode):
            row |= {"eval_average_return": result.mean_return, "eval_episodes": len(result.returns)}
            row |= self._evaluator.coverage(result)
        return row

    def weights(self, snapshot: Tree) -> Weights:
        environment = self.experiment.environment
        max_steps, longest = self.runner.max_steps_per_episode, snapshot["longest_episode"]
        return Weights.of(snapshot, self.agent.name, self.actor, environment, max_steps, longest_episode=longest)

    def configuration(self, given: Configuration | None) -> Configuration:
        classes, environment = self.envs.backend.classes, self.experiment.environment
        configuration = (given or Configuration.of(self.experiment)).with_code(classes)
        if callable(environment.id) or not is_user_defined(classes[-1]):
            return configuration
        registered = environment.registration()  # A notebook may register the same id again, with other arguments.
        values = {"the registration": registered.kwargs | {"max_episode_steps": registered.max_episode_steps}}
        return dataclasses.replace(configuration, values=values)

    def close(self) -> None:
        self.envs.close()
        self._evaluator.close()

    def snapshot(self) -> Tree:
        """A copy of all state but the ring, with nothing non-finite in it."""
        self.settle()
        head = self.agent.head
        return {
            "learner": finite_copy(self.learner_state, self.steps),
            "support": (head.vmin, head.vmax) if isinstance(head, Categorical) and head.has_support else None,
            "envs": jax.tree.map(np.array, self.envs.state()),
            "env_attributes": self.envs.backend.attributes(),
            "scaling": describe(self.actor.spec) if self._inherits_scaling else None,
            "longest_episode": self._longest_episode,
            "actions": self._actions.copy(),
            "was_random": self._was_random.copy(),
            "priorities": [(rows.copy(), priorities.copy()) for rows, priorities in self._priorities],
            "rng": self._rng.bit_generator.state,
            "tally": dataclasses.asdict(self.tally),
            "watch": dataclasses.asdict(self._watch),
            "steps": self.steps,
            "updates": self.updates,
            "debt": (self._debt, self.agent.steps_per_update.denominator),
            "warm_up_start": self._warm_up_start,
        }

    def restore(self, snapshot: Tree) -> list[Departure]:
        """Continues from a snapshot, with the ring already loaded or left empty. Returns what was not restored."""
        self.updater.check_memory(self.state_shapes, self._traced)
        notes = self._restore_learner(snapshot["learner"])
        self._adopt_support(snapshot["support"])
        self._adopt_scaling(rebuild(snapshot.get("scaling")))
        self._longest_episode = snapshot.get("longest_episode", 0)
        self._rng.bit_generator.state = snapshot["rng"]
        self.tally, self._watch = Tally.restored(snapshot["tally"]), ClippingWatch(**snapshot["watch"])
        self.steps, self.updates = snapshot["steps"], snapshot["updates"]
        debt, ticks = snapshot["debt"]
        self._debt = debt * self.agent.steps_per_update.denominator // ticks
        self._warm_up_start, self._actions = snapshot["warm_up_start"], snapshot["actions"]
        self._was_random = snapshot.get("was_random", self._was_random)

        if "rewards" not in snapshot["envs"]["progress"] and self.envs.backend.looks_inside_wrappers:
            change = (
                "From here on, scores are measured inside any reward wrappers. Release 0.2.0 measured outside them."
            )
            notes.append(Departure("scores", change))
        if not self.ring.written.any():  # Learning from a handful of transitions would wreck the agent.
            self._warm_up_start, self._debt = self.steps, 0
            change = "There is no saved replay: new episodes start, and learning waits for a fresh warm-up."
            notes.append(Departure("replay", change))
        elif self.envs.restore(snapshot["envs"]):
            self._priorities = snapshot["priorities"]
            return notes + self._unrestored_attributes(snapshot.get("env_attributes", {}))
        else:
            change = "The environments could not be restored in mid-episode, so they start new episodes."
            notes.append(Departure("episodes", change))
        self._begin_episodes()
        return notes

    def _unrestored_attributes(self, saved: dict[str, int]) -> list[Departure]:
        now = self.envs.backend.attributes()
        if not (names := [name for name in saved if now.get(name) != saved[name]]):
            return []
        change = (
            f"{', '.join(names[:5])} could not be restored by replaying the last episodes. If rewards or "
            "observations depend on that, this run now differs from an unbroken one."
        )
        return [Departure("attributes", change)]

    def _restore_learner(self, arrays: dict[str, np.ndarray]) -> list[Departure]:
        try:
            state, notes = from_named(arrays, self.state_shapes), []
        except InputError:  # If it is the weights that do not fit, this fails again.
            fresh = to_named(self._init(np.uint32(0)))
            arrays = {name: array for name, array in arrays.items() if not name.startswith("optimizer_state/")}
            arrays |= {name: array for name, array in fresh.items() if name.startswith("optimizer_state/")}
            state = from_named(arrays, self.state_shapes)
            notes = [Departure("forced", "The optimiser has changed, so it starts afresh.")]
        self.learner_state = jax.tree.map(jax.numpy.array, state)
        return notes

    def _use(self, agent: Agent, spec: Spec) -> None:
        self.agent, self.actor = agent, agent.actor(spec)
        self._learner = Learner(agent, spec)
        self._update_ticks, self._step_ticks = agent.steps_per_update.as_integer_ratio()
        per_round = self.envs.count / agent.steps_per_update
        if jax.default_backend() == "cpu" and has_own_convolutions(self.actor):
            per_round = Fraction(1)  # XLA is slow on their gradients inside a loop, so each update is a call.
        self.updater = Updater(self._learner, self.ring, self.experiment.replay.batch_size, per_round)
        for hook in self._hooks:
            hook.learner = self._learner

    def _adopt_support(self, support: Support | None) -> None:
        if isinstance(head := self.agent.head, Categorical) and not head.has_support and support:
            self._use(dataclasses.replace(self.agent, head=with_support(head, support)), self.actor.spec)

    def _adopt_scaling(self, learnt: Spec | None) -> None:
        if learnt:
            self._inherits_scaling = True
            self._use(self.agent, self.envs.spec.scaled_as(learnt))

    def _begin_episodes(self) -> None:
        observation = self.envs.reset(np.random.default_rng([self.experiment.runner.seed, ENVIRONMENTS, self.steps]))
        check_finite(f"step {self.steps:,}", observation=observation)
        self.ring.begin(observation)
        self._randomise(self._choose())

    def _record(self, step: Step) -> None:
        self.steps += self.envs.count
        step.check_finite(f"step {self.steps:,}")
        reward = step.reward.clip(-1, 1) if self.experiment.runner.clip_rewards else step.reward
        self.ring.add(self._actions, reward, step.terminated, step.truncated, step.successor, step.observation)
        self.tally.add_step(step)
        if step.finished.any():
            self.recent_returns.extend(step.returns[step.finished].tolist())
            self._longest_episode = max(self._longest_episode, int(step.lengths[step.finished].max()))

    def _choose(self) -> np.ndarray | jax.Array:
        if self.agent.epsilon(self.steps) == 1:
            return np.zeros(self.envs.count, np.int32)  # Every one will be replaced.
        return self.actor.choose(self.learner_state.params, self.ring.latest(), self._rng, training=True)

    def _randomise(self, chosen: np.ndarray | jax.Array) -> None:
        """Waits for the chosen actions, and mixes in the random ones."""
        agent, spec = self.agent, self.envs.spec
        self._actions, self._was_random = epsilon_greedy(
            np.asarray(chosen),
            agent.epsilon(self.steps),
            self._rng,
            spec.num_actions,
            self.envs.observation[MASK] if spec.masked else None,
            length=agent.hold_length(self.steps),
            held=np.where(self._was_random, self._actions, -1),
        )

    def _learn(self) -> list[Call]:
        since_warm_up = self.steps - self._warm_up_start - self.agent.min_replay_history
        self._debt += min(max(since_warm_up, 0), self.envs.count) * self._step_ticks
        count = self._debt // self._update_ticks
        if not count or not len(self.ring):
            return []
        if isinstance(head := self.agent.head, Categorical) and not head.has_support:
            self._adopt_support(
                fit_support(head, self.ring, self.envs.time_limit or patience(self._longest_episode, 1_000))
            )
            say("\n".join(support_lines(head, self.agent.head)))
        self._debt -= count * self._update_ticks
        calls = []
        for draw in self.updater.draw(count, self.steps, self._rng):
            is_split = any(self.updates % hook.period + len(draw.seeds) > hook.period for hook in self._hooks)
            for part in draw.singly() if is_split else [draw]:
                self.learner_state, call = self.updater.dispatch(self.learner_state, part, self.steps)
                self.updates += len(part.seeds)
                calls += [call, *self._call_hooks()]
        return calls

    def _call_hooks(self) -> list[Call]:
        calls = []
        for index, hook in enumerate(self._hooks):
            if self.updates % hook.period == 0:
                # With random numbers of its own, a hook that only measures leaves the run as it was.
                rng = np.random.default_rng([self.experiment.runner.seed, HOOKS, index, self.updates])
                self.learner_state, metrics = hook.dispatch(self.learner_state, self.steps, rng)
                calls.append(Call(self.steps, metrics))
        return calls
