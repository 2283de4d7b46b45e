"""Upgrades the description in an export."""

from typing import Any

from munchausen import redaction
from munchausen.storage.descriptions import describe


def upgrade_export(description: dict[str, Any], version: int) -> dict[str, Any]:
    """An export's description in the current format."""
    network = description["actor"]["fields"]["network"]["fields"]
    if version < 3 and description["environment"]:
        # Earlier releases passed over some kinds of mask, or all, and such an agent still plays without them.
        description["environment"]["fields"]["action_mask"] = network["spec"]["fields"].get("masked", False)
    if "lent_positions" in network:
        network["pretrained_positions"] = network.pop("lent_positions")
    return description


def without_secrets(description: Any) -> Any:
    """A description with its secrets withheld, as formats 1 and 2 did not do."""
    match description:
        case {"part": "Environment" as part, "fields": dict() as fields} | {"own_part": part, "fields": fields}:
            withheld = {
                name: _withhold(field, redaction.marked(name, _plain(field), (part, name)))
                for name, field in fields.items()
            }
            return description | {"fields": withheld}
        case dict():
            return {key: without_secrets(item) for key, item in description.items()}
    return description


def _plain(description: Any) -> Any:
    """The dicts, lists and tuples in a description, with None in place of each part."""
    match description:
        case list():
            return [*map(_plain, description)]
        case {"tuple": items}:
            return tuple(map(_plain, items))
        case {"dict": items}:
            return {key: _plain(item) for key, item in items.items()}
    return None if isinstance(description, dict) else description


def _withhold(description: Any, marked: Any) -> Any:
    """The description without the secrets that are `marked` in its plain form."""
    if isinstance(marked, redaction.Secret):
        return describe(marked)
    match description:
        case list():
            return [*map(_withhold, description, marked)]
        case {"tuple": items}:
            return {"tuple": _withhold(items, marked)}
        case {"dict": items}:
            return {"dict": {key: _withhold(item, marked[key]) for key, item in items.items()}}
    return without_secrets(description)
