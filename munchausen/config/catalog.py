"""The shipped gin files. This module imports nothing slow, so that `munchausen list` is instant."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed, and beside it in a checkout.
GIN_CONFIGS = next(path for path in (_PACKAGE / "gin_configs", _PACKAGE.parent / "gin_configs") if path.is_dir())


def agent_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((GIN_CONFIGS / "agents").glob("*.gin"))}


def domain_file(domain: str) -> Path:
    return GIN_CONFIGS / "domains" / f"{domain}.gin"


def agent_in_domain_file(agent: str, domain: str) -> Path:
    return GIN_CONFIGS / "domains" / domain / f"{agent}.gin"


def summary(path: Path) -> str:
    """A shipped file's first line, which says what it is."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
