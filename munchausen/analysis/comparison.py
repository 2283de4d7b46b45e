"""Every number of a report, as tables."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import pandas as pd

from munchausen.analysis import statistics
from munchausen.analysis.arms import arms_of, value_order
from munchausen.analysis.history import listing
from munchausen.analysis.loading import ESTIMATE_COLUMNS, IDENTITY, REFERENCE_COLUMNS
from munchausen.analysis.notes import caveats
from munchausen.analysis.scales import BASELINE, BEST, EXPERT, HUMAN, Scale, human_scale, scales_of
from munchausen.analysis.scores import Curves, convergence, returns_by_target
from munchausen.analysis.statistics import Sample, Scores, estimate, resample
from munchausen.errors import InputError, unknown
from munchausen.settings import PositiveCount, checked

HUMAN_SHARES = (0.2, 0.5, 1.0, 2.0, 5.0)
TABLES = (
    "arms", "ranking", "sensitivity", "best_settings", "aggregates", "aggregate_curves", "median_curves", "mean_curves",
    "profiles", "probabilities", "improvements", "wins", "thresholds", "threshold_curves", "per_env", "normalised",
    "scores", "curves", "metrics", "convergence", "targets", "estimates",
)  # fmt: skip

_ESTIMATE = ["value", "low", "high"]
_CURVE_POINTS = 20
_CURVE_REPLICATES = 500
_PROFILE_POINTS = 41
_METRIC_POINTS = 200
_NO_METRICS = (*IDENTITY, "iteration", "steps", "updates")


class Comparison:
    """Compares agents. Each table is a DataFrame, and `notes` lists every caveat.

    Args:
        frame: The runs, from `load_runs`.
        returns: "train" or "eval". By default "eval", unless a run has only training returns.
        reference: The agent that the others are normalised by and set against. By default DQN. Without either, they
          are set against the first in the ranking.
        steps: The step at which runs are scored. By default the last that every agent has reached on the environment.
        last: How many iterations, up to `steps`, a run's score is the mean of.
        best: Whether a run's score is its best up to `steps`, as in papers that report the best snapshot.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        returns: str | None = None,
        reference: str | None = None,
        steps: int | None = None,
        last: int = 1,
        best: bool = False,
    ) -> None:
        self.notes: list[str] = [*frame.attrs.get("notes", [])]
        self.last = checked("last", last, PositiveCount)
        self.best = checked("best", best, bool)
        steps = checked("steps", steps, PositiveCount | None)
        self.returns = checked("returns", returns, Literal["train", "eval"] | None) or _common_phase(frame)
        self.frame = self._with_returns(frame)
        self._curves = Curves(self.frame, f"{self.returns}_average_return")
        self.agents, self.envs = (sorted(self.frame[name].unique()) for name in ("agent", "env"))
        self.settings = [name for name in frame.attrs.get("settings", []) if name in frame]
        self.arms = arms_of(self.frame, self.settings)
        self.labels: dict[str, str] = dict(zip(self.arms["agent"], self.arms["label"], strict=True))
        self._baseline = self._baseline_named(reference)

        unbroken = sorted(self.frame.loc[~self.frame["broken"], "agent"].unique()) or self.agents
        # One broken run must not take steps or games from all other agents.
        required = {*unbroken, self._baseline or unbroken[0]}
        self._ranked = sorted(required)
        self.steps = dict.fromkeys(self.envs, steps) if steps else self._curves.common_steps(required)
        scores = self._curves.scores(self.steps, self.last, self.best)
        if steps and scores["score"].isna().all():
            raise InputError(f"No run has a return at step {steps:,}.")
        if short := [*scores.loc[scores["score"].isna(), "run"]]:
            self.notes.append(f"In the curves, but with no return at the compared step: {listing(short)}.")
        self.scores = scores.dropna().reset_index(drop=True)
        self._raw_scores = _by_game(self.scores)

        # Aggregates are comparable only over the same games, so they use those on which every agent has a score.
        self.games = [env for env in self.envs if all((agent, env) in self._raw_scores for agent in required)]
        self.aggregated = [
            agent for agent in self.agents if all((agent, env) in self._raw_scores for env in self.games)
        ]
        self._references = self._reference_scale()
        means = self.scores.pivot_table("score", "env", "agent").reindex(index=self.games, columns=self._ranked)
        lowest = self.frame.groupby("env")[f"{self.returns}_average_return"].min()
        self.scales = scales_of(means, lowest, self._references, self._baseline)
        self.reference: str = self._baseline or [*self.ranking["agent"], *unbroken][0]
        self.notes += caveats(self)

    @property
    def relative_scale(self) -> str:
        """The scale of gains over the reference: its own if it is the user's choice or DQN, and else the best's."""
        return BASELINE if self._baseline else BEST

    @property
    def ranking_scale(self) -> str | None:
        """The scale on which several environments are ranked together. A single one needs none."""
        whole = [name for name in (HUMAN, EXPERT) if len(self.scales.get(name, {})) == len(self.games)]
        usable = [name for name in (*whole, BEST) if name in self.scales]
        return usable[0] if usable and len(self.games) > 1 else None

    @property
    def ranked_games(self) -> list[str]:
        """The environments that the ranking is over."""
        return [*self.scales[self.ranking_scale]] if self.ranking_scale else self.games

    @functools.cached_property
    def ranking(self) -> pd.DataFrame:
        """The unbroken agents, the best first: by mean score on a single environment, or else by normalised IQM."""
        if len(self.games) == 1:
            table = self.per_env[self.per_env["env"] == self.games[0]]
        else:
            table = self.aggregates[self.aggregates["scale"] == self.ranking_scale].query("statistic == 'iqm'")
        table = table.loc[table["agent"].isin(self._ranked), ["agent", *_ESTIMATE]]
        return table.sort_values("value", ascending=False, kind="stable", ignore_index=True)

    @functools.cached_property
    def sensitivity(self) -> pd.DataFrame:
        """For each setting that an agent's arms vary, and each of its values, the first such arm in the ranking."""
        ranked = self.ranking.merge(self.arms, on="agent")
        rows = []
        for setting, (_, arms) in itertools.product(self.settings, ranked.groupby("family")):
            firsts = arms.dropna(subset=setting).drop_duplicates(setting)
            firsts = firsts.sort_values(setting, key=lambda values: values.map(value_order))
            if len(firsts) > 1:
                rows += [(setting, *row) for row in firsts[["agent", *_ESTIMATE]].itertuples(index=False)]
        return pd.DataFrame(rows, columns=["setting", "agent", *_ESTIMATE])

    @functools.cached_property
    def best_settings(self) -> pd.DataFrame:
        """For each agent that has several arms, the rows of `per_env` with its best arm on each environment."""
        table = self.per_env.merge(self.arms[["agent", "family"]], on="agent")
        table = table[table.duplicated(["env", "family"], keep=False)]
        best = table.groupby(["env", "family"])["value"].idxmax()
        return table.loc[best, self.per_env.columns].reset_index(drop=True)

    @functools.cached_property
    def curves(self) -> pd.DataFrame:
        """The mean return over runs against steps, with Student's 95% interval."""
        return _means(self._curves.aligned(), ["agent", "env", "steps"], "value")

    @functools.cached_property
    def per_env(self) -> pd.DataFrame:
        """The mean score over runs, with Student's 95% interval."""
        return _means(self.scores, ["agent", "env", "steps"], "score")

    @functools.cached_property
    def aggregates(self) -> pd.DataFrame:
        """The normalised mean, median and IQM, with stratified bootstrap intervals."""
        rows = [
            (scale, agent, statistic.__name__, len(sample[0]), *map(float, estimate(statistic, sample)))
            for (scale, agent), sample in self._samples.items()
            for statistic in (statistics.mean, statistics.median, statistics.iqm)
        ]
        return pd.DataFrame(rows, columns=["scale", "agent", "statistic", "games", *_ESTIMATE])

    @functools.cached_property
    def normalised(self) -> pd.DataFrame:
        """The mean over runs on the human or the expert scale, with their standard deviation as the `spread`."""
        rows = []
        for name, scale in ((HUMAN, human_scale(self.envs)), (EXPERT, self._references)):
            for (agent, env), scores in self._raw_scores.items():
                if env in scale:
                    shares = pd.Series((scores - scale[env][0]) / scale[env][1])
                    rows.append((name, agent, env, len(shares), shares.mean(), shares.std()))
        return pd.DataFrame(rows, columns=["scale", "agent", "env", "runs", "value", "spread"])

    @functools.cached_property
    def aggregate_curves(self) -> pd.DataFrame:
        """The normalised IQM against steps, of the runs that have a score."""
        return self._during_training(statistics.iqm)

    @functools.cached_property
    def median_curves(self) -> pd.DataFrame:
        """The normalised median over environments, against steps."""
        return self._during_training(statistics.median)

    @functools.cached_property
    def mean_curves(self) -> pd.DataFrame:
        """The normalised mean over environments, against steps."""
        return self._during_training(statistics.mean)

    @functools.cached_property
    def profiles(self) -> pd.DataFrame:
        """The share of runs whose normalised score is above each threshold."""
        rows = []
        for (scale, agent), sample in self._samples.items():
            everyone = np.concatenate([runs for other in self.aggregated for runs in self._samples[scale, other][0]])
            low, high = np.quantile(everyone, [0.02, 0.95])
            thresholds = np.linspace(min(low, 0), max(high, 1) * 1.1, _PROFILE_POINTS)
            shares = estimate(functools.partial(statistics.profile, thresholds=thresholds), sample)
            rows += [(scale, agent, *values) for values in zip(thresholds, *shares, strict=True)]
        return pd.DataFrame(rows, columns=["scale", "agent", "threshold", *_ESTIMATE])

    @functools.cached_property
    def probabilities(self) -> pd.DataFrame:
        """For each pair of agents, the probability that a run of one beats a run of the other on a random game."""
        rows = []
        rng = np.random.default_rng(0)
        games = {agent: [self._raw_scores[agent, env] for env in self.games] for agent in self.aggregated if self.games}
        samples = {agent: (scores, resample(scores, rng)) for agent, scores in games.items()}
        for agent, other in itertools.combinations(samples, 2):
            estimated = estimate(statistics.probability_of_improvement, samples[agent], samples[other])
            value, low, high = map(float, estimated)
            rows += [(agent, other, value, low, high), (other, agent, 1 - value, 1 - high, 1 - low)]
        return pd.DataFrame(sorted(rows), columns=["agent", "against", *_ESTIMATE])

    @functools.cached_property
    def improvements(self) -> pd.DataFrame:
        """Each game's gain over the reference, on the `relative_scale`."""
        scale = self.scales.get(self.relative_scale, {})
        rows = [
            (agent, self.reference, env, self._gain(agent, self.reference, env) / span)
            for agent in self.aggregated
            for env, (_, span) in scale.items()
            if agent != self.reference
        ]
        return pd.DataFrame(rows, columns=["agent", "against", "env", "value"])

    @functools.cached_property
    def wins(self) -> pd.DataFrame:
        """On how many of the games that two agents share the first has the higher mean score."""
        rows = []
        for agent, other in itertools.permutations(self.agents, 2):
            shared = [env for env in self.envs if (agent, env) in self._raw_scores and (other, env) in self._raw_scores]
            gains = np.array([self._gain(agent, other, env) for env in shared])
            if shared:
                rows.append((agent, other, (gains > 0).sum(), (gains == 0).sum(), len(shared)))
        return pd.DataFrame(rows, columns=["agent", "against", "wins", "ties", "games"])

    @functools.cached_property
    def thresholds(self) -> pd.DataFrame:
        """On how many games an agent's mean score reaches each share of the human one."""
        rows = [
            (agent, *count) for (scale, agent), (games, _) in self._samples.items() for count in _reached(scale, games)
        ]
        return pd.DataFrame(rows, columns=["agent", "threshold", "value", "games"])

    @functools.cached_property
    def threshold_curves(self) -> pd.DataFrame:
        """The counts of `thresholds` against steps."""
        rows = [
            (agent, step, *count) for scale, agent, step, games in self._earlier for count in _reached(scale, games)
        ]
        return pd.DataFrame(rows, columns=["agent", "steps", "threshold", "value", "games"])

    @functools.cached_property
    def metrics(self) -> pd.DataFrame:
        """Every other metric against steps: the median over environments of the mean over runs."""
        frame = self.frame
        numbers = frame.select_dtypes("number").columns.difference([*_NO_METRICS, *self.settings], sort=False)
        names = [name for name in numbers if not name.startswith(("train_", "eval_"))]
        frame = frame[frame[names].notna().any(axis=1)]
        width = max(np.nan_to_num(frame["steps"].max()) // _METRIC_POINTS, 1)
        binned = frame.assign(bin=(frame["steps"] / width).round()).groupby(["agent", "bin", "env"])[["steps", *names]]
        medians = binned.mean().groupby(level=["agent", "bin"]).median().reset_index("agent")
        melted = medians.melt(["agent", "steps"], names, "metric", "mean").rename(columns={"mean": "value"})
        return melted.dropna().astype({"steps": int}).reset_index(drop=True)

    @functools.cached_property
    def convergence(self) -> pd.DataFrame:
        """Each offline run's last and best normalised score, and the steps and seconds it took to near the best."""
        return convergence(self.frame, self._references)

    @functools.cached_property
    def targets(self) -> pd.DataFrame:
        """The last return at each target, of Decision Transformers that were evaluated at several."""
        return _means(returns_by_target(self.frame), ["agent", "env", "target"], "last_return")

    @functools.cached_property
    def estimates(self) -> pd.DataFrame:
        """The estimated return of each run that had no environment, among the logging policy's, the best first."""
        low, high, *logged = ESTIMATE_COLUMNS
        frame = self.frame.reindex(columns=["env", "agent", "run", "eval_average_return", *ESTIMATE_COLUMNS]).dropna()
        columns = ["env", "agent", "run", *_ESTIMATE]
        runs = frame[[*columns[:3], "eval_average_return", low, high]].set_axis(columns, axis=1)
        logs = frame.drop_duplicates("env").assign(agent="The logging policy", run="")
        both = pd.concat([runs, logs[[*columns[:3], *logged]].set_axis(columns, axis=1)])
        return both.sort_values(["env", "value"], ascending=[True, False], ignore_index=True)

    def note(self, text: str) -> None:
        """Adds a caveat, unless it is there already."""
        if text not in self.notes:
            self.notes.append(text)

    def hundred(self, scale: str) -> str:
        """The name of whoever scores 100% on `scale`: "human", "expert", "best", or the reference agent."""
        return self.labels[self.reference] if scale == BASELINE else scale

    def _baseline_named(self, reference: str | None) -> str | None:
        if reference is None:
            return next((name for name in ("dqn", "Dopamine DQN") if name in self.agents), None)
        names = {label: agent for agent, label in self.labels.items()} | {agent: agent for agent in self.agents}
        if reference not in names:
            raise unknown("reference", reference, self.agents, f"The agents are {listing(self.agents)}.")
        return names[reference]

    def _during_training(self, statistic: Callable[[Scores], np.ndarray]) -> pd.DataFrame:
        rng = np.random.default_rng(0)
        rows = [
            (scale, agent, step, *map(float, estimate(statistic, (games, resample(games, rng, _CURVE_REPLICATES)))))
            for scale, agent, step, games in self._earlier
        ]
        return pd.DataFrame(rows, columns=["scale", "agent", "steps", *_ESTIMATE])

    @functools.cached_property
    def _earlier(self) -> list[tuple[str, str, int, Scores]]:
        """(scale, agent, step, normalised scores) at up to 20 steps, of the runs that have a score."""
        scored = set(self.scores["run"])
        end = min((self.steps[env] for env in self.games), default=0)
        grid = np.unique(self.curves.loc[self.curves["steps"] <= end, "steps"])
        spread = np.linspace(0, end, _CURVE_POINTS + 1)[1:].round().astype(int)
        found = []
        for step in map(int, grid if len(grid) <= _CURVE_POINTS else spread):
            scores = self._curves.scores(dict.fromkeys(self.envs, step), self.last, self.best).dropna()
            raw = _by_game(scores[scores["run"].isin(scored)])
            found += [(scale, agent, step, games) for scale, agent, games in self._normalised(raw)]
        return found

    def _gain(self, agent: str, other: str, env: str) -> float:
        return self._raw_scores[agent, env].mean() - self._raw_scores[other, env].mean()

    def _with_returns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The runs that have returns of the compared phase."""
        frame = frame.assign(**{name: False for name in ("offline", "broken") if name not in frame})
        if self.returns == "train" and frame["offline"].any() and "eval_average_return" in frame:
            self.notes.append("Offline runs have no training returns, so theirs are evaluation returns.")
            frame = frame.assign(
                train_average_return=frame["train_average_return"].mask(frame["offline"], frame["eval_average_return"])
            )
        has_returns = _has_returns(frame, self.returns)
        if not has_returns.any():
            message = f"No run has any {self.returns}_average_return. `analysis.load_runs` reads their other metrics."
            raise InputError(" ".join([message, *self.notes]))
        if without := [*frame.loc[~has_returns, "run"].unique()]:
            self.notes.append(f"Left out, with no {self.returns}_average_return: {listing(without)}.")
        return frame[has_returns]

    def _reference_scale(self) -> Scale:
        """The scale that offline runs give their data sets, from a random to an expert policy."""
        stated = self.frame.reindex(columns=["env", *REFERENCE_COLUMNS]).dropna().drop_duplicates()
        for env in stated.loc[stated.duplicated("env"), "env"].unique():
            self.notes.append(f"The runs on {env} differ in their reference scores. The first run's are used for all.")
        return {env: (low, high - low) for env, low, high in stated.drop_duplicates("env").itertuples(index=False)}

    def _normalised(self, raw: dict[tuple[str, str], np.ndarray]) -> Iterator[tuple[str, str, Scores]]:
        """Yields (scale, agent, normalised scores) for each agent that has a score on all of a scale's games."""
        for (name, scale), agent in itertools.product(self.scales.items(), self.aggregated):
            if all((agent, env) in raw for env in scale):
                yield name, agent, [(raw[agent, env] - floor) / span for env, (floor, span) in scale.items()]

    @functools.cached_property
    def _samples(self) -> dict[tuple[str, str], Sample]:
        rng = np.random.default_rng(0)
        return {
            (scale, agent): (games, resample(games, rng)) for scale, agent, games in self._normalised(self._raw_scores)
        }


def _reached(scale: str, games: Scores) -> list[tuple[float, int, int]]:
    """On the human scale: each share, how many games' mean scores reach it, and the number of games."""
    means = statistics.game_means(games)
    return [(share, int((means >= share).sum()), len(games)) for share in HUMAN_SHARES if scale == HUMAN]


def _has_returns(frame: pd.DataFrame, phase: str) -> pd.Series:
    """For each row, whether its run has any return of that phase."""
    returns = frame.get(f"{phase}_average_return", pd.Series(np.nan, frame.index))
    return returns.notna().groupby(frame["run"]).transform("any")


def _common_phase(frame: pd.DataFrame) -> str:
    return "train" if (_has_returns(frame, "train") & ~_has_returns(frame, "eval")).any() else "eval"


def _by_game(scores: pd.DataFrame) -> dict[tuple[str, str], np.ndarray]:
    """The scores [runs] of each (agent, env)."""
    values = scores["score"].to_numpy()
    return {key: values[rows] for key, rows in scores.groupby(["agent", "env"]).indices.items()}


def _means(frame: pd.DataFrame, keys: list[str], column: str) -> pd.DataFrame:
    """The mean of `column` in each group of `keys`, with Student's 95% interval."""
    means = frame.groupby(keys)[column].agg(runs="count", value="mean", deviation="std").reset_index()
    radius = statistics.student_radius(means.pop("deviation").to_numpy(), means["runs"].to_numpy())
    low, high = statistics.without_points(means["value"].to_numpy() - radius, means["value"].to_numpy() + radius)
    return means.assign(low=low, high=high)
