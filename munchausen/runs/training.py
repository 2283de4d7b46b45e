"""A run from start to finish: iterations, evaluation, logs and checkpoints around the loop."""

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from munchausen.agents import Policy
from munchausen.errors import DamagedFileError, InputError, StopRun
from munchausen.runs.assumptions import device_line
from munchausen.runs.callbacks import call_all, policy_of, takes_policy
from munchausen.runs.diagnosis import lapse
from munchausen.runs.interrupts import Stopped, deferred_signals
from munchausen.runs.loops.base import AnyLoop
from munchausen.runs.loops.state import MetricSums, RunState
from munchausen.runs.progress import Progress, say
from munchausen.spec import Tree
from munchausen.storage import directory as run_directory
from munchausen.storage import metrics, weights
from munchausen.storage.archive import write_archive
from munchausen.storage.background import BackgroundWriter
from munchausen.storage.checkpoints import FOLDER, Checkpoints
from munchausen.storage.configuration import Configuration
from munchausen.storage.directory import Departure
from munchausen.storage.metrics import MetricsLog, Row, parse_rows
from munchausen.storage.weights import Weights


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run. It can be passed wherever a path can."""

    directory: Path
    metrics: list[Row] = dataclasses.field(repr=False)

    def __fspath__(self) -> str:
        return str(self.directory)


def train(
    loop: AnyLoop,
    directory: Path | str,
    configuration: Configuration | None = None,
    *,
    force: bool = False,
    greeting: str | None = None,
    callbacks: Sequence[Callable[..., object]] = (),
    safe_point: Callable[[], None] | None = None,
) -> Run:
    """Runs a loop's experiment, continuing from what its directory holds.

    Args:
        loop: What `loop_for` gives, or an `OfflineLoop`. It is closed afterwards.
        directory: Where the run keeps its files.
        configuration: The record of its settings, which a resume compares. By default it is read off the experiment.
        force: Whether to continue a run whose settings differ.
        greeting: The first line to print.
        callbacks: Each gets each new row of metrics, and the `policy` if it has a parameter of that name. One that
            raises `StopRun` ends the run early.
        safe_point: For a run in a thread, which gets no signals: raises `Stopped` once the run is to save and stop.

    Returns:
        The run's directory and all its metrics.
    """
    directory = Path(directory)
    configuration = loop.configuration(configuration)
    variables = configuration.variables()
    with contextlib.ExitStack() as stack:
        stack.callback(loop.close)
        if loop.spec is None and any(map(takes_policy, callbacks)):
            raise InputError("A language model has no policy, so a callback cannot take one.")
        writer = stack.enter_context(contextlib.closing(BackgroundWriter()))
        checkpoints = Checkpoints(directory / FOLDER, loop.saved_replay, writer)
        trainer = _Trainer(loop, configuration.agent, directory, writer, checkpoints, stack)
        if not checkpoints.exist():
            run_directory.read_manifest(directory)  # Every refusal comes before the first write.
            trainer.start()

        stack.enter_context(run_directory.locked(directory))
        stack.callback(writer.close)  # The last write ends before the lock is released.
        changes = run_directory.check_unchanged(directory, configuration, force=force, variables=variables)
        for change in changes:
            say(f"Continuing with {change}")
        if checkpoints.exist() and not trainer.resume():
            say(f"{directory} has finished. To make it longer, raise {type(loop.runner).__name__}.num_iterations.")
            return Run(directory, parse_rows(trainer.metrics_text))
        run_directory.record(
            directory,
            configuration,
            trainer.state.steps,
            say,
            variables=variables,
            departures=[*(Departure("forced", change) for change in changes), *trainer.departures],
            copy_code=loop.runner.copy_code,
        )
        stack.callback(lambda: run_directory.forget_changing_variables(directory, configuration.variables()))
        say("\n".join([greeting or f"Training in {directory}", device_line(), *loop.assumptions(trainer.state)]))
        with contextlib.nullcontext(safe_point) if safe_point else deferred_signals() as check:
            trainer.run(check, callbacks)
        rows = parse_rows(trainer.metrics_text)
        if note := lapse(rows, has_best_weights=(directory / weights.BEST_FILE_NAME).exists()):
            say(note)
        return Run(directory, rows)


class _Trainer:
    """Takes a run's `state` through its iterations, and keeps its logs and checkpoints."""

    state: RunState

    def __init__(
        self,
        loop: AnyLoop,
        agent_name: str,
        directory: Path,
        writer: BackgroundWriter,
        checkpoints: Checkpoints,
        stack: contextlib.ExitStack,
    ) -> None:
        self._loop = loop
        self._agent_name = agent_name
        self._runner = loop.runner
        self._directory = directory
        self._writer = writer
        self._checkpoints = checkpoints
        self._stack = stack
        self._iteration = self._iteration_start = 0
        self._saved_at = time.monotonic()
        self._best_rank = (False, -math.inf)
        self._faults_said: set[str] = set()
        self.metrics_text: bytes | bytearray = b""
        self.departures: list[Departure] = []  # From an unbroken run, as the resume has found them.

    def start(self) -> None:
        if (self._directory / metrics.FILE_NAME).exists():
            raise DamagedFileError(
                f"{self._directory} has trained, but {self._directory / FOLDER} holds no checkpoint. "
                f"A new run can start from its weights with {type(self._runner).__name__}.initial_weights."
            )
        self._check_disk_space()
        source = self._runner.initial_weights
        initial = Weights.read(Path(source).expanduser()) if source else None
        self.state = self._loop.init(self._runner.seed, initial, will_train=True)

    def resume(self) -> bool:
        """Loads the last checkpoint, and says whether any iteration is left."""
        saved = self._checkpoints.load(lambda saved: saved["iteration"] < self._runner.num_iterations, say)
        self._iteration = saved["iteration"]
        self._iteration_start = saved["iteration_start"]
        text = metrics.rows_at(self._directory, saved["metrics"])
        if text is None:
            text = metrics.readable_rows(self._directory, self._iteration)
            lost = self._iteration - text.count(b"\n")
            say(f"{metrics.FILE_NAME} and its copy are both damaged. {lost} of {self._iteration} row(s) are lost.")
        self.metrics_text = text
        if self._iteration >= self._runner.num_iterations:
            self._repair(saved)
            return False
        say(f"Resuming at step {saved['loop']['steps']:,}, in iteration {self._iteration}.")
        ahead = self._logged().count(b"}") - text.count(b"}")
        if ahead > 0:
            say(f"The last {ahead} iteration(s) in {metrics.FILE_NAME} have no checkpoint, and will be repeated.")
        self._check_disk_space()
        self.state, self.departures = self._loop.restore(saved["loop"])
        for departure in self.departures:
            say(departure.change)
        return True

    def run(self, safe_point: Callable[[], None], callbacks: Sequence[Callable[..., object]]) -> None:
        runner = self._runner
        if not self._checkpoints.exist():
            # With a checkpoint before the first metrics, a run that has lost its checkpoints is recognisable.
            self._checkpoints.save(self._checkpoint(self._snapshot(), metrics.NO_ROWS))
            self._writer.wait()
        log = MetricsLog(self._directory, bytes(self.metrics_text), tensorboard=runner.tensorboard)
        self.metrics_text = log.text
        for row in parse_rows(log.text):
            self._is_best(row)
        progress = Progress(self.state.steps, self._iteration_start + self._steps_left())
        self._stack.callback(progress.close)
        try:
            while self._iteration < runner.num_iterations:
                self._train(log, progress, safe_point)
                row = {"iteration": self._iteration, "steps": self.state.steps, "updates": self.state.updates}
                self.state, results = self._loop.evaluate(self.state, self._iteration, safe_point)
                row |= results
                log.append(row)
                progress.iteration(row)
                self._say_faults(row)
                self.state = self.state._replace(sums=MetricSums())
                if self._is_best(row):
                    best = self._loop.weights(self._snapshot(), self._agent_name)
                    self._writer.submit(functools.partial(best.write, self._directory / weights.BEST_FILE_NAME))
                self._iteration += 1
                self._iteration_start += runner.training_steps
                is_due = self._iteration % runner.checkpoint_frequency == 0
                try:
                    call_all(callbacks, row, self._policy)
                except StopRun:
                    self._save(log)
                    say(f"A callback stopped the run at step {self.state.steps:,}. It is saved, and can be continued.")
                    break
                except BaseException:
                    self._save(log)
                    raise
                if is_due or self._iteration == runner.num_iterations:
                    self._save(log)
                else:
                    self._write_weights(self._snapshot())
        except Stopped:
            self._save(log)
            self._writer.wait()
            say(f"Saved at step {self.state.steps:,}. The same command continues the run.")
            raise
        self._writer.wait()

    def _is_best(self, row: Row) -> bool:
        """Takes note of a row's score. Any evaluation beats any training return, and of equal scores the later wins."""
        is_evaluated = "eval_average_return" in row
        score = row.get("eval_average_return" if is_evaluated else "train_average_return")
        if score is None or (is_evaluated, score) < self._best_rank:
            return False
        self._best_rank = is_evaluated, score
        return True

    def _say_faults(self, row: Row) -> None:
        for kind, explanation in self._loop.faults(self.state, row).items():
            if kind not in self._faults_said:
                self._faults_said.add(kind)
                say(explanation)

    def _policy(self) -> Policy:
        actor, params = self._loop.exported(self._snapshot())
        return policy_of(actor.deterministic(), params, self._loop.evaluator.environment_name)

    def _repair(self, saved: Tree) -> None:
        """Gives a finished run back its logs or its weights, if it has lost them."""
        if self._logged() != self.metrics_text:
            MetricsLog(self._directory, bytes(self.metrics_text), tensorboard=self._runner.tensorboard)
        try:
            Weights.read(self._directory)
        except (DamagedFileError, InputError):
            self.state, _ = self._loop.restore(saved["loop"])
            self._write_weights(self._snapshot())
            self._writer.wait()
            say(f"Rewrote {weights.FILE_NAME} from the checkpoint.")

    def _logged(self) -> bytes:
        log = self._directory / metrics.FILE_NAME
        return log.read_bytes() if log.exists() else b""

    def _train(self, log: MetricsLog, progress: Progress, safe_point: Callable[[], None]) -> None:
        """Advances the run to the end of the iteration."""
        end = self._iteration_start + self._runner.training_steps
        before = time.monotonic()
        while self.state.steps < end:
            safe_point()
            self.state = self._loop.advance(self.state, end)
            if self.state.steps >= end:
                self.state = self._loop.wait(self.state)
            self._checkpoints.spill()
            self._writer.poll()
            now = time.monotonic()
            self.state.sums.seconds += now - before
            before = now
            if now - self._saved_at >= 60 * self._runner.checkpoint_minutes:
                self._save(log)
            progress.update(self.state.steps, self._loop.recent_returns)

    def _snapshot(self) -> Tree:
        self.state = self._loop.wait(self.state)
        return self._loop.snapshot(self.state)

    def _save(self, log: MetricsLog) -> None:
        """Writes the weights and the metrics, and then a checkpoint, so that they are never behind it."""
        snapshot = self._snapshot()
        self._write_weights(snapshot)
        self._writer.submit(log.sync)
        is_last = self._iteration >= self._runner.num_iterations
        self._checkpoints.save(self._checkpoint(snapshot, log.mark()), is_last=is_last)
        self._saved_at = time.monotonic()

    def _write_weights(self, snapshot: Tree) -> None:
        latest = self._loop.weights(snapshot, self._agent_name)
        self._writer.submit(functools.partial(latest.write, self._directory / weights.FILE_NAME))
        for name, content in self._loop.attachments(self.state).items():
            self._writer.submit(functools.partial(write_archive, self._directory / name, content))

    def _checkpoint(self, snapshot: Tree, metrics_mark: dict[str, int]) -> Tree:
        return {
            "loop": snapshot,
            "iteration": self._iteration,
            "iteration_start": self._iteration_start,
            "metrics": metrics_mark,
        }

    def _steps_left(self) -> int:
        return (self._runner.num_iterations - self._iteration) * self._runner.training_steps

    def _check_disk_space(self) -> None:
        if replay := self._loop.saved_replay:
            replay.check_disk_space(self._directory, self._steps_left())
