"""Finds a model's or a text's file, in a local folder or on the Hugging Face Hub."""

import re
from pathlib import Path

from munchausen.errors import InputError, require_extra

_REPOSITORY = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def fetch(source: str, *names: str, kind: str = "model") -> Path:
    """The first of these files that `source` has."""
    folder = Path(source).expanduser()
    if folder.is_dir():
        found = next((folder / name for name in names if (folder / name).is_file()), None)
    elif folder.exists() or not _REPOSITORY.fullmatch(source) or source.startswith("runs/"):
        raise InputError(f"There is no {kind} folder at {source}. `munchausen pretrain` makes one, in its --base_dir.")
    else:
        found = _download(source, names, kind)
    if not found:
        raise InputError(f"The {kind} {source} has no {' and no '.join(names)}.")
    return found


def _download(repository: str, names: tuple[str, ...], kind: str) -> Path | None:
    require_extra(f"Downloading {repository}", "language", "huggingface_hub")
    from huggingface_hub import errors, hf_hub_download

    uncached: dict[str, Exception] = {}
    for name in names:
        try:
            return Path(hf_hub_download(repository, name, repo_type=kind))
        except errors.LocalEntryNotFoundError as error:
            uncached[name] = error  # The hub is out of reach, but a later name may be in the cache.
        except errors.EntryNotFoundError:
            continue
        except Exception as error:
            raise _failure(f"{name} of the {kind} {repository}", error) from error
    if uncached:
        name, first_error = next(iter(uncached.items()))
        raise _failure(f"{name} of the {kind} {repository}", first_error) from first_error
    return None


def _failure(what: str, error: Exception) -> InputError:
    # The library blames the connection for any refusal, and keeps the real answer as the cause.
    cause = error.__cause__ or error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    reason = f"the hub answered HTTP {status}" if status else " ".join(str(cause).split()).rstrip(".")
    return InputError(
        f"Cannot download {what}: {reason}. There is no local folder of that name either, which would do as well."
    )
