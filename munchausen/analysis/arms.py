"""The arms of a comparison: each is an agent at one choice of the settings that vary, such as a grid's."""

import collections
import re
from collections.abc import Callable, Mapping, Sequence

import pandas as pd

# A sweep names an arm as in "dqn,Agent.gamma=0.9,Mlp.hidden_sizes=(64, 64)".
_SETTING = re.compile(r",([\w/.]+\.\w+)=")
_LONGEST_PARAMETER = 16
_LONGEST_LABEL = 48


def settings_in(name: str) -> dict[str, str]:
    """The settings that an arm's name lists, with their values as gin writes them."""
    _, *parts = _SETTING.split(name)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def arms_of(frame: pd.DataFrame, settings: Sequence[str]) -> pd.DataFrame:
    """A row for each arm, in the order of its values.

    The columns are `agent` (its whole name), `label` (a short one), `family` (its name without the settings), and
    the `settings`, which are columns of `frame`. One that differs between an arm's environments reads "varies".
    """
    by_agent = frame[[*settings]].astype(object).groupby(frame["agent"])
    arms = by_agent.first().mask(by_agent.nunique() > 1, "varies").reset_index()
    values = [row.dropna().to_dict() for _, row in arms[[*settings]].iterrows()]
    arms.insert(1, "family", [*map(_without_settings, arms["agent"], values)])
    keys = [(family, *map(value_order, row)) for _, family, *row in arms.itertuples(index=False)]
    arms = arms.take(sorted(range(len(arms)), key=keys.__getitem__)).reset_index(drop=True)

    names = _where_distinct(parameter_names(settings), _abbreviated)
    has_one_family = arms["family"].nunique() == 1
    labels = [_labels(own, names, has_one_family) for _, own in arms.groupby("family")]
    arms.insert(1, "label", pd.concat(labels))
    return arms


def parameter_names(settings: Sequence[str]) -> dict[str, str]:
    """Each setting's parameter alone, unless another setting has the same one."""
    return _where_distinct({setting: setting for setting in settings}, lambda name: name.rpartition(".")[2])


def short_value(value: str) -> str:
    """A value without gin's quotes, or the marks around a part's name."""
    return re.sub(r"^'(.*)'$|^@(.*)\(\)$", r"\1\2", value)


def is_number(value: object) -> bool:
    return bool(re.fullmatch(r"-?[0-9.]+(e[-+]?[0-9]+)?", str(value))) and pd.notna(pd.to_numeric(value, "coerce"))


def value_order(value: object) -> tuple[float, str]:
    """A key that sorts numbers by their size, and other values after them."""
    return (float(str(value)), "") if is_number(value) else (float("inf"), str(value))


def _abbreviated(parameter: str) -> str:
    if parameter == "learning_rate":
        return "lr"
    return parameter if len(parameter) <= _LONGEST_PARAMETER else parameter.rpartition("_")[2]


def _where_distinct(names: dict[str, str], shorten: Callable[[str], str]) -> dict[str, str]:
    counts = collections.Counter(map(shorten, names.values()))
    return {key: shorten(name) if counts[shorten(name)] == 1 else name for key, name in names.items()}


def _without_settings(name: str, values: Mapping[str, str]) -> str:
    for setting, value in values.items():
        name = name.replace(f",{setting}={value}", "", 1)
    return name


def _labels(arms: pd.DataFrame, names: Mapping[str, str], has_one_family: bool) -> pd.Series:
    """The labels of one family's arms. They show only what tells these apart."""
    family = arms["family"].iloc[0]
    varied = [setting for setting in names if arms[setting].nunique(dropna=False) > 1]
    labels = []
    for _, arm in arms.iterrows():
        words = [f"{names[setting]}={short_value(value)}" for setting, value in arm[varied].dropna().items()]
        labels.append(" ".join(words if has_one_family and words else [family, *words]))
    if len(arms) > 1 and (max(map(len, labels)) > _LONGEST_LABEL or len({*labels}) < len(labels)):
        labels = [f"{family} #{number}" for number in range(1, len(arms) + 1)]
    return pd.Series(labels, arms.index)
