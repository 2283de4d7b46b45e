"""A sweep as a gin file: what to run, beside the bindings that all its runs share."""

import dataclasses
import os
from pathlib import Path

from munchausen.config import catalog
from munchausen.config.isolation import isolated
from munchausen.config.reader import Reader
from munchausen.errors import unknown
from munchausen.runs import Study


def read_study(name: str | os.PathLike) -> tuple[Path, Study]:
    """The file of a shipped study or of the user's, and what it says to run."""
    shipped = catalog.files("sweep")
    path = Path(name).expanduser()
    if not (path.suffix == ".gin" or path.is_file() or os.fspath(name) in shipped):
        raise unknown("study", os.fspath(name), shipped, "See `munchausen list`.")
    path = shipped.get(os.fspath(name), path)
    with isolated():
        bindings = {each.key[2]: each for each in Reader(skip_unknown=True).file(path) if each.part == "Study"}
    study = Study(**{parameter: binding.value for parameter, binding in bindings.items()})
    folder = (bindings["agents"].file or path).parent if study.agents else path.parent
    # An agent's file is looked for beside the file that names it.
    agents = [str(folder / agent) if (folder / agent).is_file() else agent for agent in study.agents]
    return path, dataclasses.replace(study, agents=tuple(agents))
