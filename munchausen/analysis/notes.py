"""What a reader must know before trusting a comparison."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from munchausen.analysis.history import STANDARD, listing
from munchausen.analysis.scales import BASELINE, BEST, EXPERT, HUMAN
from munchausen.analysis.scores import Curves
from munchausen.analysis.statistics import LEAST_RUNS
from munchausen.errors import MunchausenError
from munchausen.suites import atari_scores

if TYPE_CHECKING:
    from munchausen.analysis.comparison import Comparison


def caveats(comparison: "Comparison") -> list[str]:
    topics = (_on_protocols, _on_runs, _on_cut_episodes, _on_games, _on_offline_runs)
    return [note for topic in topics for note in topic(comparison)]


def cause_of(error: BaseException) -> str:
    """An error's message on one line, for use in a note."""
    return error.message if isinstance(error, MunchausenError) else " ".join(f"{type(error).__name__}: {error}".split())


def _on_protocols(comparison: "Comparison") -> Iterator[str]:
    runs = comparison.frame.drop_duplicates("run")
    # Atari games share one protocol, and each other environment has its own.
    for family, group in runs.groupby(runs["env"].where(~runs["env"].str.startswith("ALE/"), "Atari")):
        users = [f"{text} for {listing(sorted({*agents}))}" for text, agents in group.groupby("protocol")["agent"]]
        protocol = group["protocol"].iloc[0]
        if len(users) > 1:
            yield f"The protocols differ on {family}, so these returns are not like for like: {'; '.join(users)}."
        elif protocol != STANDARD:
            yield f"The protocol on {family}: {protocol}."


def _on_runs(comparison: "Comparison") -> Iterator[str]:
    frame = comparison.frame
    online = frame[~frame["offline"]]
    has_evaluations = "eval_average_return" in online and online["eval_average_return"].notna().any()
    if comparison.returns == "train" and has_evaluations:
        yield "Some runs also have evaluation returns, which are not used here."
    if comparison.best:
        yield "Each score is the best of a run's iterations, so it is higher than those weights would score afresh."
    if unfinished := [*frame.loc[~frame["finished"], "run"].unique()]:
        yield f"{len(unfinished):,} run(s) are unfinished: {listing(unfinished)}."
    ends = frame.groupby("env")["steps"].max()
    if cut := [f"{env} at {step:,}" for env, step in comparison.steps.items() if ends[env] > 1.05 * step]:
        yield f"Some runs go on beyond the step at which the agents are compared: {listing(cut)}."
    few = comparison.per_env[comparison.per_env["runs"] < LEAST_RUNS]
    if len(few) == len(comparison.per_env):
        yield f"Too few seeds for any interval, which takes {LEAST_RUNS}."
    elif len(few):
        counts = few.groupby("agent").size().items()
        agents = listing([f"{comparison.labels[str(agent)]} on {count} environment(s)" for agent, count in counts])
        yield f"Too few seeds for an interval, which takes {LEAST_RUNS}: {agents}."


def _on_cut_episodes(comparison: "Comparison") -> Iterator[str]:
    frame = comparison.frame
    if "eval_cut_episodes" not in frame:
        return
    is_compared = frame["offline"] | (comparison.returns == "eval")
    frame = frame[is_compared & frame["eval_average_return"].notna()]

    def in_each_score(column: str) -> pd.DataFrame:
        """For each run, the mean of `column` over the iterations of its score, or its highest among the candidates."""
        filled = frame.assign(counted=frame.reindex(columns=[column])[column].fillna(0))
        return Curves(filled, "counted").scores(comparison.steps, comparison.last, comparison.best)

    scores = in_each_score("eval_cut_episodes").assign(length=in_each_score("eval_average_length")["score"])
    names = [
        f"{agent} on {env} ({len(runs)} run(s), {runs['length'].mean():,.0f} steps an episode)"
        for (agent, env), runs in scores[scores["score"] > 0].groupby(["agent", "env"])
    ]
    if names:
        yield (
            f"These scores {'may ' if comparison.best else ''}include evaluation episodes that were cut before their "
            f"end, and count only the steps that were played: {listing(names)}."
        )


def _on_offline_runs(comparison: "Comparison") -> Iterator[str]:
    frame = comparison.frame[comparison.frame["offline"]]
    lengths = frame[frame["finished"]].groupby(["env", "agent"])["steps"].max()
    for env, by_agent in lengths.groupby(level="env"):
        if by_agent.nunique() > 1:
            each = listing([f"{agent} {steps:,}" for (_, agent), steps in by_agent.items()])
            yield f"On {env}, a finished run is scored at its own last update: {each}."
    if len(comparison.targets):
        yield "A Decision Transformer's curves and scores are those at its first target return."
    if without := sorted({*frame["env"]} - {*comparison.convergence["env"], *comparison.estimates["env"]}):
        yield f"Convergence needs Dataset.reference_scores, so it is not given for: {listing(without)}."


def _on_games(comparison: "Comparison") -> Iterator[str]:
    games = comparison.games
    reference = comparison.reference
    baseline_scale = comparison.scales.get(BASELINE, {})
    if partial := [env for env in comparison.envs if env not in games]:
        yield f"Not in the aggregates, as not every agent has a score there: {listing(partial)}."
    if apart := [agent for agent in comparison.agents if agent not in comparison.aggregated]:
        yield f"Not in the aggregates, as these broken runs do not cover their environments: {listing(apart)}."
    without = [env for env in games if not atari_scores(env) and env not in comparison.scales.get(EXPERT, {})]
    if without and len(games) > 1 and len(comparison.agents) > 1:
        yield (
            f"No human score{', so not in the human-normalised figures' if HUMAN in comparison.scales else ''}: "
            f"{listing(without)}. There, the lowest return of any iteration stands in for a random policy's."
        )
    if BEST in comparison.scales and (level := [env for env in games if env not in comparison.scales[BEST]]):
        yield f"Not on the scale of the best agent, as none is above the lowest return there: {listing(level)}."
    scores = comparison.per_env.set_index(["agent", "env"])["value"]
    if worse := [env for env, (floor, _) in baseline_scale.items() if scores[reference, env] < floor]:
        yield f"{reference} is worse than random, and so counts as −100% in its own scale, on: {listing(worse)}."
    if comparison.relative_scale == BASELINE and (flat := [env for env in games if env not in baseline_scale]):
        yield f"Not in the baseline-normalised figures, as {reference} scores only as the floor does: {listing(flat)}."
