"""Loads a table, and reads the cells of a column as numbers, flags, times or categories, or says why it cannot."""

import collections
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from munchausen.columns import clean_text
from munchausen.errors import InputError, brief, listed

_FLAGS = {"true": 1, "false": 0, "yes": 1, "no": 0, "1": 1, "0": 0, "1.0": 1, "0.0": 0}
# A number as a spreadsheet may show it, with a currency, a unit or separators.
_LIKE_A_NUMBER = re.compile(r"[\s$€£(+\-−]*[.,]?\d[\d\s.,']*([eE][+-]?\d+)?(\s[^\W\d]{1,4})?[\s%)€$£]*")
_LIKE_A_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([ T].*)?|\d{4}-\d\d")
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_MARKS_OF_MISSING = ("n/a", "#n/a", "na", "<na>", "nan", "null")
_LARGEST_CODE = 2**24  # float32 holds every whole number up to this.


class Cells:
    """A table with text names and no blank rows. Its index is kept, so that a message can name a row.

    Args:
        source: A DataFrame, or the path of a CSV or a Parquet file.
    """

    def __init__(self, source: Any) -> None:
        self._is_csv = isinstance(source, Path) and source.suffix.lower() not in (".parquet", ".pq")
        self._source = source
        if isinstance(source, Path):
            source = _read_csv(source) if self._is_csv else pd.read_parquet(source)
        self._labels = source.index
        frame = source.reset_index([name for name in source.index.names if name is not None and name not in source])
        frame = frame.reset_index(drop=True).rename(columns=lambda name: str(name).strip())
        _check_names(frame.columns)
        self.frame = _with_lists_expanded(frame.dropna(how="all"))
        if self.frame.empty:
            raise InputError("It holds no step.")

    def read_as_categories(self, names: list[str]) -> None:
        self.frame = self.frame.astype(dict.fromkeys(names, "category"))

    def check_codes(self, names: list[str]) -> None:
        """Refuses a column of codes in which two that differ, as 010 and 10 do, were read as one number."""
        numeric = [name for name in dict.fromkeys(names) if not self.is_text(name)]
        if not (self._is_csv and numeric):
            return
        texts = _read_csv(self._source, usecols=lambda name: name.strip() in numeric, dtype=str)
        for name, column in texts.items():
            spellings = column.dropna().drop_duplicates().str.strip().str.removesuffix(".0").drop_duplicates()
            numbers = pd.to_numeric(spellings, errors="coerce").dropna().sort_values(kind="stable")
            same = spellings[numbers.index[numbers.duplicated(keep=False)]]
            if len(same):
                raise InputError(
                    f"Its column {str(name).strip()!r} has both {same.iloc[0]} and {same.iloc[1]}. If those are one "
                    "code, write it in one way. If not, put a letter before each code."
                )

    def check_is_logged(self, name: str) -> None:
        """Refuses text that programs write for a missing value, unless the column is declared to hold categories."""
        column = self.frame[name]
        if not isinstance(column.dtype, pd.CategoricalDtype):
            marks = [text for text in column.unique() if str(text).strip().lower() in _MARKS_OF_MISSING]
            if marks:
                advice = "Drop such rows. If that text is a real choice, list the column in Table.categories."
                self.refuse(name, column.isin(marks), advice)

    def is_text(self, name: str) -> bool:
        return not pd.api.types.is_numeric_dtype(self.frame[name])

    def is_date(self, name: str) -> bool:
        return self.is_text(name) and bool(_LIKE_A_DATE.fullmatch(str(self.frame[name].iloc[0]).strip()))

    def whole(self, name: str) -> pd.Series:
        """The column, if no cell of it is missing."""
        column = self.frame[name]
        if column.hasnans:
            count = column.isna().sum()
            advice = f"Fill in or drop the {count:,} row(s) in which it is, or bind Dataset.ignored_keys = [{name!r}]."
            self.refuse(name, column.isna(), advice)
        return column

    def numbers(self, name: str) -> np.ndarray:
        column = self.whole(name)
        if pd.api.types.is_timedelta64_dtype(column):
            column = column.dt.total_seconds()
        elif self.is_text(name):
            column = pd.to_numeric(column.astype(object), errors="coerce")
        values = column.to_numpy(np.int64 if pd.api.types.is_integer_dtype(column) else np.float64)
        if not np.isfinite(values).all():
            advice = "It needs plain, finite numbers, such as -1234.5. If it holds codes, list it in Table.categories."
            self.refuse(name, ~np.isfinite(values), advice)
        # A blank row makes pandas read whole numbers as floats, and that must not change the kind of an action.
        is_whole = values.dtype.kind == "f" and abs(values).max() < 2**53 and not (values % 1).any()
        return values.astype(np.int64) if is_whole else values

    def flags(self, name: str) -> np.ndarray:
        indices, distinct = pd.factorize(self.whole(name))
        values = np.array([_FLAGS.get(str(cell).strip().lower(), -1) for cell in distinct])[indices]
        if (values < 0).any():
            self.refuse(name, values < 0, "It needs flags: 1 or 0, true or false, yes or no.")
        return values.astype(bool)

    def times(self, name: str) -> np.ndarray:
        """Numbers that are in the order of the times."""
        if not self.is_date(name):
            return self.numbers(name)
        column = self.whole(name)
        if not pd.api.types.is_datetime64_any_dtype(column):
            column = column.astype(str).str.strip().str.removesuffix(" UTC")
        times = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
        if times.hasnans:
            self.refuse(name, times.isna(), "Write dates as 2024-01, 2024-01-31 or 2024-01-31 17:05:00.")
        return times.astype(np.int64).to_numpy()

    def categories(self, name: str) -> tuple[np.ndarray, tuple[str, ...]]:
        """Each row's index among the column's distinct texts, and those in rising order."""
        indices, distinct = pd.factorize(self.whole(name))
        texts, merged = np.unique([clean_text(cell) for cell in distinct], return_inverse=True)
        if not texts[0]:
            self.refuse(name, merged[indices] == 0, "Fill in or drop that row.")
        return merged[indices], tuple(texts.tolist())

    def holds_codes(self, name: str) -> bool:
        """Whether it has categories that are whole numbers. They stay numbers, as a policy will be given those."""
        dtype = self.frame[name].dtype
        if not (isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind in "biuf"):
            return False
        codes = dtype.categories.to_numpy(np.float64)
        return bool((codes % 1 == 0).all() and (abs(codes) <= _LARGEST_CODE).all())

    def holds_categories(self, name: str) -> bool:
        """Whether it is text, and not numbers of which a few are misspelt. Those must not pass for categories."""
        column = self.frame[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            return not self.holds_codes(name)
        if not self.is_text(name) or pd.api.types.is_timedelta64_dtype(column):
            return False
        counts = column.iloc[:: len(column) // 1_000 + 1].value_counts()
        like_numbers = sum(
            count for cell, count in counts.items() if isinstance(cell, bool) or _LIKE_A_NUMBER.fullmatch(str(cell))
        )
        return 4 * like_numbers < counts.sum()

    def refuse(self, name: str, is_wrong: Any, advice: str) -> None:
        """Names the first row that is flagged, and what it holds."""
        position = int(np.argmax(is_wrong))
        cell = self.frame[name].iloc[position]
        found = "is empty" if pd.isna(cell) or not str(cell).strip() else f"holds {brief(repr(str(cell)), 50)}"
        number = self.frame.index[position]
        row = f"row {number} (line {number + 2} of the file)" if self._is_csv else f"row {self._labels[number]}"
        raise InputError(f"Its column {name!r} {found} in {row}. {advice}")


def _read_csv(path: Path, **choices: Any) -> pd.DataFrame:
    """Only an empty cell is missing, as 'NA' and 'None' may be categories."""
    options: dict[str, Any] = {"keep_default_na": False, "skipinitialspace": True, "index_col": False}
    try:
        start = pd.read_csv(path, sep="\0", quoting=3, header=None, nrows=1_000, dtype=str, **options)[0]
        options["sep"] = max(",;\t|", key=start[0].count)
        if options["sep"] == ";":
            options["decimal"] = _decimal_mark("\n".join(start[1:]))
        _check_names(pd.read_csv(path, header=None, nrows=1, dtype=str, **options).iloc[0].str.strip())
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):  # It would drop cells.
            return pd.read_csv(path, na_values=[""], skip_blank_lines=False, low_memory=False, **options, **choices)
    except UnicodeDecodeError:
        raise InputError("It is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    except pd.errors.EmptyDataError:
        raise InputError("It is empty.") from None
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise InputError(
            f"Its first line must name the columns, and no row can have more cells. {brief(error)}"
        ) from None


def _decimal_mark(rows: str) -> str:
    """That of rows with semicolons between their cells, which come from spreadsheets of either convention."""
    numbers = re.findall(r"(?<![^;\s\"-])\d+[.,]\d+(?![^;\s\"])", rows)
    if numbers and all(map(_MAYBE_THOUSANDS.fullmatch, numbers)):
        raise InputError(
            f"In numbers such as {numbers[0]}, the mark may separate thousands or decimals. Save it without thousands "
            "separators, or with commas between its cells."
        )
    return "," if any("," in number for number in numbers) else "."


def _check_names(names: Any) -> None:
    repeated = [name for name, count in collections.Counter(names).items() if name and count > 1]
    if repeated:
        raise InputError(f"It has several columns named {listed(repeated)}.")


def _with_lists_expanded(frame: pd.DataFrame) -> pd.DataFrame:
    """A column of lists or arrays becomes the columns NAME[0], NAME[1] and so on."""
    parts = []
    for name, column in frame.items():
        if len(column) and isinstance(column.iloc[0], list | tuple | np.ndarray):
            try:
                values = np.stack(column.tolist()).reshape(len(column), -1)
            except ValueError:
                raise InputError(f"The lists in its column {name!r} do not all have one shape.") from None
            column = pd.DataFrame(values, column.index, [f"{name}[{index}]" for index in range(values.shape[1])])
        parts.append(column)
    return pd.concat(parts, axis=1) if parts else frame
