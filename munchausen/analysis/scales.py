"""The scales on which scores from different environments can be put together."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from munchausen.suites import atari_scores

HUMAN, EXPERT, BEST, BASELINE = "human", "expert", "best", "baseline"

# For each environment: the return that normalises to 0, and the distance from it that normalises to 1.
Scale = dict[str, tuple[float, float]]


def human_scale(envs: Collection[str]) -> Scale:
    published = {env: atari_scores(env) for env in envs}
    return {env: (scores[0], scores[1] - scores[0]) for env, scores in published.items() if scores}


def scales_of(means: pd.DataFrame, lowest: pd.Series, references: Scale, baseline: str | None) -> dict[str, Scale]:
    """Those of the four scales that apply to any of the environments.

    Args:
        means: The mean scores, with a row for each environment and a column for each agent.
        lowest: Each environment's lowest return, which stands in where no random score is known.
        references: The scale of offline runs' data sets.
        baseline: The agent that gets a scale of its own, if any.
    """
    human = human_scale(means.index)
    expert = {env: ends for env, ends in references.items() if env in means.index}
    known = human | expert
    floors = {env: known[env][0] if env in known else lowest[env] for env in means.index}

    scales = {HUMAN: human, EXPERT: expert}
    # A baseline that barely learns would make the other scores huge, so agents are ranked on this bounded scale.
    is_covered = len(means) in (len(human), len(expert))
    if len(means.columns) > 1 and not (is_covered and baseline):
        scales[BEST] = _between({env: min(floor, lowest[env]) for env, floor in floors.items()}, means.max(axis=1))
    if baseline:
        scales[BASELINE] = _between(floors, means[baseline])
    return {name: scale for name, scale in scales.items() if scale}


def _between(floors: Mapping[str, float], tops: pd.Series) -> Scale:
    return {env: (floor, abs(tops[env] - floor)) for env, floor in floors.items() if not np.isclose(tops[env], floor)}
