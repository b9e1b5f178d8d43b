"""`filter`: the rows for which an SQL condition is true, and the retention of that subset."""

import numpy as np

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.evaluation.query_table import QueryTable
from lgdata.errors import format_list

_MAX_LISTED_VALUES = 8


def compute_filter_mask(dataset: LoadedDataset, expression: str) -> np.ndarray:
    """Return an (n,) mask of the rows of `dataset` for which `expression` is true, and not null."""
    return _evaluate_condition(QueryTable.from_dataset(dataset), expression)


def describe_filter_columns(dataset: LoadedDataset, expression: str, mask: np.ndarray) -> str:
    """Return a line on the values of each column in `expression`, over the rows in `mask`."""
    table = QueryTable.from_dataset(dataset)
    lines = []
    for name in table.parse_expression(expression, "filter").column_names:
        column = table.get_column(name).filter(mask)
        values = (column.explode() if column.dtype.is_nested() else column).drop_nulls()
        if values.is_empty():
            lines.append(f"{name} is null in every row")
        elif values.dtype.is_numeric():
            unit = " radians" if name in table.radian_columns else ""
            numbers = values.to_numpy()
            lines.append(f"{name} is from {numbers.min():g} to {numbers.max():g}{unit}")
        else:
            examples = values.unique(maintain_order=True).head(_MAX_LISTED_VALUES)
            lines.append(f"{name} has values such as {', '.join(map(repr, examples))}")
    return format_list(lines)


def compute_subset_retention(dataset: LoadedDataset, split: str, expression: str) -> float | None:
    """Return the kept fraction of the source's samples in `split` that match `expression`.

    It is None unless `expression` can be evaluated on the excluded samples, which have labels but
    no measurements.
    """
    split_retention = dataset.get_retention_rate(split)
    if split_retention in (None, 1):
        return split_retention
    excluded_samples = dataset.load_excluded_samples()
    if excluded_samples is None:
        return None
    excluded_table = QueryTable(excluded_samples)
    kept_table = QueryTable.from_dataset(dataset)
    column_names = kept_table.parse_expression(expression, "filter").column_names
    if not {*column_names, "split"} <= set(excluded_table.column_names):
        return None
    for name in column_names:
        # A label that is a target has no direction without a detected face.
        if name.startswith("source_") and excluded_table.get_column(name).has_nulls():
            return None
    is_match = _evaluate_condition(excluded_table, expression)
    if split != "all":
        is_match = is_match & (excluded_table.get_column("split") == split).to_numpy()
    kept_count = (_evaluate_condition(kept_table, expression) & dataset.get_split_mask(split)).sum()
    return float(kept_count / (kept_count + is_match.sum()))


def _evaluate_condition(table: QueryTable, expression: str) -> np.ndarray:
    import polars as pl

    values = table.evaluate_expression(expression, "filter")
    if values.dtype != pl.Boolean:
        cause = f"Expected a condition that is true or false, found a value of type {values.dtype}."
        raise table.make_error(expression, "filter", cause)
    return values.fill_null(False).to_numpy()
