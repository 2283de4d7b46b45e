"""The sentences with which a report opens: who is ahead, and how sure that is."""

import math

from munchausen.analysis import tables
from munchausen.analysis.comparison import BEST, Comparison
from munchausen.analysis.history import listing
from munchausen.analysis.statistics import LEAST_RUNS


def headline(c: Comparison) -> str:
    if c.ranking.empty:
        return f"{_count(len(c.agents), 'agent')} on {_count(len(c.envs), 'environment')}"
    first = next(c.ranking.itertuples())
    leaders = [_name(c, agent) for agent in c.ranking.loc[c.ranking["value"] == first.value, "agent"]]
    score = tables.ranking_form(c).format(first.value)
    games = _count(len(c.scales.get(c.ranking_scale or "", c.games)), "environment")
    if c.ranking_scale == BEST:  # Its leader has about 100% by definition.
        return f"{listing(leaders, 3)} {'tie' if len(leaders) > 1 else 'ranks first'} over {games}"
    score += f" of the {c.ranking_scale} score (IQM over {games})" if c.ranking_scale else f" on {c.games[0]}"
    if len(leaders) > 1:
        return f"{listing(leaders, 3)} tie, with {score}"
    return f"{leaders[0]} scores {score}" if len(c.ranking) == 1 else f"{leaders[0]} ranks first, with {score}"


def certainty(c: Comparison) -> str:
    """What the intervals say of the ranking, if there is one."""
    if len(c.ranking) < 2:
        return ""
    first, *others = c.ranking.fillna({"low": c.ranking["value"], "high": c.ranking["value"]}).itertuples()
    close = [c.labels[str(other.agent)] for other in others if other.high >= first.low]
    if c.per_env.loc[c.per_env["env"].isin(c.games), "runs"].min() < LEAST_RUNS:
        text = f"With fewer than {LEAST_RUNS} seeds of each, the order may be chance."
    elif close:
        text = f"That is not settled: its 95% interval overlaps with that of {listing(close, 3)}."
    elif math.isnan(c.ranking["low"].iloc[0]):
        text = "All its runs score alike, and above the 95% interval of any other agent."
    else:
        text = "Its 95% interval lies above that of any other agent."
    if len(c.best_settings):
        text += " Picking the best of many settings flatters it, so confirm it on new seeds."
    return text


def method(c: Comparison) -> str:
    """What was run, and what a score is."""
    counts = [(c.frame["run"].nunique(), "run"), (len(c.agents), "arm" if c.settings else "agent")]
    runs, agents = (_count(*each) for each in counts)
    phase = {"train": "training", "eval": "evaluation"}[c.returns]
    window = "return" if c.last == 1 else f"mean return over {c.last} iterations"
    steps = {*c.steps.values()}
    step = f"step {steps.pop():,}" if len(steps) == 1 else "the compared step"
    score = f"its best {phase} {window} up to {step}" if c.best else f"its {phase} {window} at {step}"
    return f"{runs} of {agents} on {_count(len(c.envs), 'environment')}. A run's score is {score}."


def _name(c: Comparison, agent: str) -> str:
    """The arm's label, which leaves out the agent's name where all arms have the same."""
    family = c.arms.set_index("agent").at[agent, "family"]
    return c.labels[agent] if c.labels[agent].startswith(family) else f"{family} {c.labels[agent]}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
