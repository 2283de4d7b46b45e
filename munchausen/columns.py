"""The columns of a table that make up an observation, and how a row of them becomes a vector."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from munchausen.errors import InputError, listed


@dataclasses.dataclass(frozen=True)
class Column:
    """One number of the vector. A network sees a column with `categories` as one flag for each of them."""

    name: str
    categories: tuple[Any, ...] | None = None  # Texts, or whole numbers, in rising order.

    @property
    def is_text(self) -> bool:
        return self.categories is not None and isinstance(self.categories[0], str)

    @property
    def codes(self) -> np.ndarray:
        """What the vector holds for each category: a text's index among them, or the number itself."""
        assert self.categories
        return np.array(range(len(self.categories)) if self.is_text else self.categories, np.float32)

    def to_numbers(self, cells: Any) -> np.ndarray:
        """The vector's numbers for cells of any shape. A category may also be given by its code."""
        cells = np.asarray(cells)
        if self.categories is None:
            try:
                return cells.astype(np.float64)
            except (TypeError, ValueError):
                raise InputError(
                    f"The column {self.name!r} must hold numbers, not {listed(cells.ravel().tolist(), 3)}."
                ) from None
        codes = self.codes.tolist()
        known = dict(zip([*codes, *self.categories], codes * 2, strict=True))
        try:
            numbers = [known[clean_text(cell) if isinstance(cell, str) else cell] for cell in cells.ravel().tolist()]
        except KeyError as error:
            raise InputError(
                f"The column {self.name!r} holds {error.args[0]!r:.50}, which is none of the categories that the "
                f"policy learnt on: {listed(self.categories)}."
            ) from None
        return np.reshape(numbers, cells.shape)

    def to_cells(self, numbers: np.ndarray) -> np.ndarray:
        """The inverse of `to_numbers`."""
        return np.array(self.categories, object)[numbers.astype(int)] if self.is_text else numbers


def clean_text(text: str) -> str:
    """A category in one spelling, however its accents and the spaces around it were typed."""
    return unicodedata.normalize("NFKC", text).strip()


def to_vectors(columns: Sequence[Column], rows: Any) -> np.ndarray:
    """Vectors [..., columns] from one row or several.

    A dict, a Series or a DataFrame is read by the columns' names, and may have others. Anything else is read in order.
    """
    if hasattr(rows, "keys"):
        names = {str(name).strip(): name for name in rows.keys()}  # noqa: SIM118
        missing = [column.name for column in columns if column.name not in names]
        if missing:
            raise InputError(f"The policy reads the column(s) {listed(missing)}, and these are {listed(names)}.")
        return np.stack([column.to_numbers(rows[names[column.name]]) for column in columns], axis=-1)
    cells = np.atleast_1d(rows if isinstance(rows, np.ndarray) else np.array(rows, object))
    if len(columns) == 1 and cells.shape[-1] != 1:
        cells = cells[..., None]
    if cells.shape[-1] != len(columns):
        names_in_order = listed((column.name for column in columns), 20)
        raise InputError(f"An observation has {cells.shape[-1]} value(s), and needs {len(columns)}: {names_in_order}.")
    if cells.dtype.kind in "biuf" and not any(column.categories for column in columns):
        return cells
    return np.stack([column.to_numbers(cells[..., index]) for index, column in enumerate(columns)], axis=-1)


def recoded(vectors: np.ndarray, columns: Sequence[Column], wanted: Sequence[Column]) -> np.ndarray:
    """The vectors [rows, columns] of one table, as those of another with the `wanted` columns."""
    return to_vectors(wanted, {column.name: column.to_cells(vectors[:, i]) for i, column in enumerate(columns)})
