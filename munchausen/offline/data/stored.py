"""The environment that a stored file names, if it can be opened without running code of that file's choosing."""

from typing import Any

from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.runs.storage.descriptions import rebuild


def known_environment(description: Any) -> Environment | None:
    """Takes an environment, or the description of one."""
    try:
        environment = rebuild(description)
        return environment if environment and environment.is_plain and environment.registration() else None
    except InputError:
        return None
