"""What the two online loops share: the environments, the ring, evaluation, and the count of updates that are due."""

import abc
import collections
import dataclasses
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

from munchausen.agents.hooks import for_run
from munchausen.envs import EnvBatch
from munchausen.envs.batch import AnyEnvs
from munchausen.errors import InputError
from munchausen.replay import ReplayBuffer, Steps, Window
from munchausen.replay.samplers import Newest
from munchausen.runs import memory
from munchausen.runs.assumptions import demonstration_lines, episodes_line, schedule_lines, spaces_line
from munchausen.runs.demonstrations import Demonstrations, open_demonstrations
from munchausen.runs.diagnosis import learning_faults
from munchausen.runs.evaluation import Evaluator, patience
from munchausen.runs.experiment import Experiment, Runner
from munchausen.runs.loops.base import AnyLoop, is_slow_in_a_loop
from munchausen.runs.loops.state import RunState
from munchausen.runs.progress import say
from munchausen.schedules import Clock, extremes, steps_per_update
from munchausen.spec import Spec, Tree
from munchausen.storage.configuration import DEMONSTRATIONS, Configuration
from munchausen.storage.directory import Departure
from munchausen.storage.fingerprints import is_user_defined
from munchausen.storage.metrics import Row
from munchausen.storage.segments import SavedReplay
from munchausen.storage.weights import Weights

_MOST_PER_CALL = 32  # This bounds the memory that a round's batches take when very many updates are due.
# A resume replays the steps since the last seeding. Beside learning on a CPU, Atari's slow seeding costs little.
_CPU_RESEED_PERIOD = 2_000


class OnlineLoop(AnyLoop):
    """Trains an experiment's agent in its environment. Building one opens the environments and checks every part.

    A round steps every environment once, chooses the next actions, and then makes the updates that have fallen due.
    """

    runner: Runner
    spec: Spec
    metric_names: list[str]
    demonstrations: Demonstrations | None = None
    _compiling: Future | None = None
    recent_returns: collections.deque[float]

    def __init__(self, experiment: Experiment, envs: AnyEnvs | None = None) -> None:
        self.experiment = experiment
        self.agent = agent = experiment.agent
        self.runner = runner = experiment.runner
        self.recent_returns = collections.deque(maxlen=100)
        self.envs = envs or open_envs(experiment)
        self.evaluator = Evaluator(experiment.environment, runner, num_envs=runner.num_envs, workers=runner.num_workers)
        self._is_fitted = False
        try:
            self.evaluator.open(training_envs=runner.num_envs)
            self.spec = self.envs.spec
            if self.spec.continuous and not self.spec.continuous.is_bounded.all():
                raise InputError("Learning continuous actions online needs bounds on them, and these have none.")
            window = agent.learner(self.spec).window
            self._demonstrated = data = open_demonstrations(experiment, self.envs)
            if data:
                batch_size = experiment.replay.batch_size
                self.demonstrations = Demonstrations.of(data, window, batch_size, runner.demonstration_share)
            self._create_ring(window)
            length = runner.schedule_steps or runner.num_iterations * runner.training_steps
            self.agent = for_run(agent, max(length - agent.min_replay_history, 0) // self._steps_per_update)
            self._build()
        except BaseException:  # A simulator that stayed open could not be opened by the next attempt.
            self.close()
            raise

    def evaluate(self, state: RunState, iteration: int, safe_point: Callable[[], None]) -> tuple[RunState, Row]:
        actor = self.learner.actor
        row = state.sums.averages(self.metric_names) | self.learner.metrics(state.learner, state.clock)
        params = self.learner.acting_params(state.learner)
        result = self.evaluator.play(actor, params, state, iteration, safe_point)
        if result:
            row |= {"eval_average_return": result.mean_return, "eval_episodes": len(result.returns)}
            row |= self.evaluator.details(result)
        return state, row

    def faults(self, state: RunState, row: Row) -> dict[str, str]:
        gamma = getattr(self.agent, "gamma", None)
        time_limit = self.envs.time_limit
        runner = self.runner
        length = runner.num_iterations * runner.training_steps
        episodes_end = state.longest_episode > 0 or bool(time_limit and time_limit * runner.num_envs <= length)
        rewards = self.ring.columns.reward[: self.ring.written.max() * runner.num_envs]
        largest_gamma = None if gamma is None else extremes(gamma)[1]
        return dict(learning_faults(row, rewards, largest_gamma, time_limit, length=length, episodes_end=episodes_end))

    def weights(self, snapshot: Tree, name: str) -> Weights:
        return self._export(snapshot, name, self.experiment.environment, longest_episode=snapshot["longest_episode"])

    def assumptions(self, state: RunState) -> list[str]:
        return [
            spaces_line(self.learner.scaled_network(state.learner).spec, is_inherited=state.scaling is not None),
            episodes_line(self.envs.time_limit, clip_rewards=self.runner.clip_rewards),
            *self.envs.backend.notes,
            *demonstration_lines(self._demonstrated, self.runner.demonstration_share),
            *self.learner.describe(state.learner),
            *self._hook_lines(),
            *schedule_lines(self.runner),
        ]

    def configuration(self, given: Configuration | None) -> Configuration:
        classes = self.envs.backend.classes
        environment = self.experiment.environment
        configuration = (given or Configuration.of(self.experiment)).with_code(classes)
        if self._demonstrated:
            configuration = configuration.with_settings({DEMONSTRATIONS: self._demonstrated.episodes.digest()})
        if self.envs.traced:
            return dataclasses.replace(configuration, values=self.envs.traced.settings)
        if callable(environment.id) or not is_user_defined(classes[-1]):
            return configuration
        registered = environment.registration()  # A notebook may register the same id again, with other arguments.
        values = {"the registration": registered.kwargs | {"max_episode_steps": registered.max_episode_steps}}
        return dataclasses.replace(configuration, values=values)

    def close(self) -> None:
        self.envs.close()
        super().close()

    def _create_ring(self, window: Window) -> None:
        runner = self.runner
        replay = self._placed(self.experiment.replay.for_window(window, runner.num_envs))
        # So many items of each batch come from the ring.
        self.batch_size = replay.batch_size - (self.demonstrations.count if self.demonstrations else 0)
        self._steps_per_update = steps_per_update(self.batch_size if window.rollout else self.agent.update_period)
        self.ring = replay.create(
            self.spec,
            streams=runner.num_envs,
            stack_size=window.stack_size,
            horizon=window.length,
            sampler=Newest(self.batch_size) if window.rollout else self.agent.sampler,
            state_size=window.state_size,
        )
        self.saved_replay = SavedReplay(self.ring, is_saved=runner.checkpoint_replay, is_kept=runner.keep_replay)

    def _placed(self, replay: ReplayBuffer) -> ReplayBuffer:
        """The replay's settings, with its frames where this loop needs them."""
        return replay

    def _build(self) -> None:
        self._use(self.agent.learner(self.spec))
        per_round = (
            1 if is_slow_in_a_loop(self.learner.actor) else max(int(self.envs.count / self._steps_per_update), 1)
        )
        # The batches of this many updates are drawn together.
        self.per_call = max(count for count in range(1, _MOST_PER_CALL + 1) if per_round % count == 0)
        # Even the blank batches for a trace need this much memory.
        batch_bytes = self.batch_size * self.ring.stack_size * self.ring.row_bytes
        memory.check_memory((), 2 * self.per_call * batch_bytes, self._batch_binding)
        self._compile()

    @abc.abstractmethod
    def _compile(self) -> None:
        """Makes the compiled programs, and traces them, which checks every part and finds the `metric_names`."""

    @property
    def _batch_binding(self) -> str:
        if self.learner.window.rollout:
            return f"Rollout.length = {self.learner.window.rollout:,} with Runner.num_envs = {self.envs.count:,}"
        return f"ReplayBuffer.batch_size = {self.experiment.replay.batch_size:,}"

    def _check_memory(self, updates_done: int) -> None:
        memory.check_memory(self.state_shapes, memory.largest_product(self.trace().jaxpr), self._batch_binding)

    def _compile_ahead(self) -> None:
        if self.runner.num_iterations * self.runner.training_steps > self.agent.min_replay_history:
            self._compiling = ThreadPoolExecutor(1).submit(self.trace().lower().compile)

    def _wait_for_compiler(self) -> None:
        """A call that came before the program is ready would compile it again, and report any failure itself."""
        if self._compiling:
            self._compiling.exception()

    def _without_replay(self, state: RunState) -> tuple[RunState, Departure]:
        """Resumes a run whose replay was not saved. Learning from a handful of transitions would wreck the agent."""
        change = "There is no saved replay: new episodes start, and learning waits for a fresh warm-up."
        state = state._replace(warm_up_start=state.steps, steps_without_update=(0, 1))
        return self._begin(state), Departure("replay", change)

    def _sample(self, size: int, state: RunState | None, rng: np.random.Generator | None) -> Steps:
        if state is None or rng is None:
            window = self.learner.window._replace(horizon=None)  # A hook is being traced, and a schedule would be too.
            return self.ring.steps(np.zeros(size, np.int64), np.ones(size, np.float32), window, Clock())
        rows, weights = self.ring.draw((1, size), state.steps, rng)
        return self.ring.steps(rows[0], weights[0], self.learner.window, state.clock)

    def _waiting_parts(self, state: RunState) -> int:
        """The steps since the warm-up that no update stands for yet.

        They are counted in parts, of which a step and an update each have a whole number. That keeps a fractional
        `update_period` exact.
        """
        numerator, denominator = state.steps_without_update
        return numerator * self._steps_per_update.denominator // denominator

    def _new_parts(self, state: RunState, steps: int) -> int:
        """What the round that ends at `steps` adds to the waiting parts."""
        since_warm_up = steps - state.warm_up_start - self.agent.min_replay_history
        return min(max(since_warm_up, 0), self.envs.count) * self._steps_per_update.denominator

    def _fit(self, state: RunState) -> RunState:
        """Comes before the first update of a new or a resumed run, when the ring is sure to hold some steps."""
        self._is_fitted = True
        self._wait_for_compiler()
        before = self.learner.describe(state.learner)
        episode_limit = self.envs.time_limit or patience(state.longest_episode, 1_000)
        learner = self.learner.fit(state.learner, self.ring, episode_limit)
        for line in self.learner.describe(learner):
            if line not in before:
                say(line)
        return state._replace(learner=learner)


def open_envs(experiment: Experiment) -> EnvBatch:
    runner = experiment.runner
    envs = EnvBatch(experiment.environment, runner.num_envs, runner.max_steps_per_episode, workers=runner.num_workers)
    if jax.default_backend() == "cpu":
        envs.backend.reseed_period = min(envs.backend.reseed_period, _CPU_RESEED_PERIOD)
    return envs
