"""The environment that a stored file names, if it can be opened without running code of that file's choosing."""

from typing import Any

from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.redaction import placeholder
from munchausen.storage.descriptions import rebuild


def known_environment(description: Any) -> Environment | None:
    """Takes an environment, or the description of one."""
    try:
        environment = rebuild(description)
        return environment if environment and environment.is_plain and environment.registration() else None
    except InputError:
        return None


def own_environment(description: Any) -> Environment | None:
    """A described environment's id and settings, without its wrappers. It must never be opened as it is."""
    if not description or not isinstance(description["fields"]["id"], str):
        return None
    try:
        return rebuild(description | {"fields": description["fields"] | {"wrappers": []}}, withheld=placeholder)
    except InputError:  # Its arguments may be code.
        return None
