"""The columns of a table that make up an observation, and how a row of them becomes a vector."""

import dataclasses
import unicodedata
from collections.abc import Iterator, Sequence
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
        """The vector's numbers for cells of any shape."""
        cells = np.asarray(cells)
        if self.categories is None:
            try:
                return cells.astype(np.float64)
            except (TypeError, ValueError):
                found = listed(cells.ravel().tolist(), 3)
                raise InputError(f"The column {self.name!r} must hold numbers, not {found}.") from None
        known = dict(zip(map(clean_text, self.categories), self.codes.tolist(), strict=True))
        flat = cells.ravel().tolist()
        codes = {cell: known.get(clean_text(cell)) for cell in set(flat)}
        for cell in [cell for cell, code in codes.items() if code is None]:
            raise self.unknown(cell)
        return np.reshape([codes[cell] for cell in flat], cells.shape)

    def unknown(self, cell: Any) -> InputError:
        return InputError(
            f"The column {self.name!r} holds {cell!r:.50}, which is none of the categories that the policy learnt on: "
            f"{listed(self.categories or ())}."
        )

    def to_cells(self, numbers: np.ndarray) -> np.ndarray:
        """The inverse of `to_numbers`."""
        return np.array(self.categories, object)[numbers.astype(int)] if self.is_text else numbers


def clean_text(cell: Any) -> str:
    """A category in one spelling, however its accents and its spaces were typed. 7, 7.0 and '7' are one category."""
    is_whole = isinstance(cell, float) and cell.is_integer()
    return unicodedata.normalize("NFKC", str(int(cell) if is_whole else cell)).strip()


def to_vectors(columns: Sequence[Column], rows: Any) -> np.ndarray:
    """Vectors [..., columns] from one row or several.

    A dict, a Series or a DataFrame is read by the columns' names, and may have others. Anything else is read in order.
    An array of numbers holds vectors already, with the codes of any texts.
    """
    if hasattr(rows, "keys"):
        names = {str(name).strip(): name for name in rows.keys()}  # noqa: SIM118
        missing = [column.name for column in columns if column.name not in names]
        if missing:
            raise InputError(f"The policy needs the column(s) {listed(missing)}, which are not among {listed(names)}.")
        return np.stack([column.to_numbers(rows[names[column.name]]) for column in columns], axis=-1)
    cells = np.atleast_1d(rows if isinstance(rows, np.ndarray) else np.array(rows, object))
    if len(columns) == 1 and cells.shape[-1] != 1:
        cells = cells[..., None]
    if cells.shape[-1] != len(columns):
        names_in_order = listed((column.name for column in columns), 20)
        raise InputError(f"An observation has {cells.shape[-1]} value(s), and needs {len(columns)}: {names_in_order}.")
    if cells.dtype.kind not in "biuf":
        return np.stack([column.to_numbers(cells[..., index]) for index, column in enumerate(columns)], axis=-1)
    for index, column in enumerate(columns):
        if column.categories and (unknown := np.setdiff1d(cells[..., index], column.codes)).size:
            raise column.unknown(unknown[0].item())
    return cells


class Row(np.ndarray):
    """A table's row, for a function of the user's. It is an array that can also be indexed by its columns' names."""

    places: dict[str, int]

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[self.places[index] if isinstance(index, str) else index]


def rows_of(vectors: np.ndarray, columns: Sequence[Column]) -> Iterator[Row]:
    """The rows that these vectors were made of, with their texts."""
    places = {column.name: index for index, column in enumerate(columns)}
    for cells in np.stack([column.to_cells(vectors[:, index]) for index, column in enumerate(columns)], axis=1):
        row = cells.view(Row)
        row.places = places
        yield row


def recoded(vectors: np.ndarray, rows: np.ndarray, columns: Sequence[Column], wanted: Sequence[Column]) -> np.ndarray:
    """One table's vectors, as those of another with the `wanted` columns. All but these `rows` are left blank."""
    result = np.zeros((len(vectors), len(wanted)), np.float32)
    result[rows] = to_vectors(wanted, {each.name: each.to_cells(vectors[rows, i]) for i, each in enumerate(columns)})
    return result
