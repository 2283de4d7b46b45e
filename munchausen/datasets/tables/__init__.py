"""Logs with a row for each step: CSV, Parquet and DataFrames."""

from munchausen.datasets.tables.reading import is_table, read_table
from munchausen.datasets.tables.roles import Table

__all__ = ["Table", "is_table", "read_table"]
