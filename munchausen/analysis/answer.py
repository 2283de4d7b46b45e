"""The sentences with which a report opens: who is ahead, and how sure that is."""

import math

from munchausen.analysis import tables
from munchausen.analysis.comparison import Comparison
from munchausen.analysis.history import listing
from munchausen.analysis.scales import BEST
from munchausen.analysis.statistics import LEAST_RUNS


def headline(c: Comparison) -> str:
    if c.ranking.empty:
        return f"{_count(len(c.agents), 'agent')} on {_count(len(c.envs), 'environment')}"
    first = next(c.ranking.itertuples())
    leaders = [_name(c, agent) for agent in c.ranking.loc[c.ranking["value"] == first.value, "agent"]]
    score = tables.ranking_form(c, first.value).format(first.value)
    games = _count(len(c.ranked_games), "environment")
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
    seeds = c.per_env[c.per_env["env"].isin(c.ranked_games)].groupby("agent")["runs"].min()
    unsure = [c.labels[str(other.agent)] for other in others if seeds[other.agent] < LEAST_RUNS]
    if seeds[first.agent] < LEAST_RUNS:
        text = f"It has fewer than {LEAST_RUNS} seeds, so that may be chance."
    elif close:
        text = f"That is not settled: its 95% interval overlaps with that of {listing(close, 3)}."
    else:
        has_interval = not math.isnan(c.ranking["low"].iloc[0])
        text = "Its 95% interval lies above" if has_interval else "All its runs score alike, and above"
        text += " those of the others" if has_interval else " the others' 95% intervals"
        text += f", but there are too few seeds to say that of {listing(unsure, 3)}." if unsure else "."
    families = c.arms.set_index("agent")["family"]
    if (families == families[first.agent]).sum() > 1:
        text += " Picking the best of several settings flatters it, so confirm it on new seeds."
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
    text = f"{runs} of {agents} on {_count(len(c.envs), 'environment')}. A run's score is {score}."
    if c.per_env["low"].notna().any():
        text += " Intervals are 95%: Student's for a mean, and otherwise from a bootstrap over runs."
    return text


def _name(c: Comparison, agent: str) -> str:
    """The arm's label, which leaves out the agent's name where all arms have the same."""
    family = c.arms.set_index("agent").at[agent, "family"]
    return c.labels[agent] if c.labels[agent].startswith(family) else f"{family} {c.labels[agent]}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
