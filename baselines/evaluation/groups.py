"""`group_by`: assigning rows to groups by a column's values or bins, and each group's error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.evaluation.intervals import compute_jackknife_interval
from lgdata.baselines.evaluation.query_table import DEGREES_SUFFIX, QueryTable
from lgdata.errors import Argument, LgdataError

if TYPE_CHECKING:
    import polars as pl

MAX_GROUP_COUNT = 200
MIN_INTERVAL_SUBJECTS = 3  # With two, Student's t is 12.7, and the interval says nothing.
GROUP_INTERVAL_NOTE = f"An interval needs {MIN_INTERVAL_SUBJECTS} subjects in its group."
_MAX_UNBINNED_INTEGERS = 20  # Distinct values. ETH-XGaze has 18 cameras.
_MAX_UNBINNED_FLOATS = 10
_MAX_DEFAULT_BIN_COUNT = 8
_TAIL_QUANTILE = 0.01  # At each end. Outliers get an open-ended bin, and do not widen the others.
_WIDTH_MANTISSAS = (1, 2, 5, 10)
_DEGREE_WIDTHS = (1, 2, 5, 10, 15, 30, 45)


@dataclass(frozen=True)
class GroupSummary:
    """The errors of one group of rows, or their paired differences, in degrees.

    Attributes:
        name: The column's value or the bin's range. None for the rows where it is null.
        count: The number of rows.
        subjects: The number of subjects, or of subject groups.
        mean: The mean angular error.
        interval: The 95% confidence interval of `mean`. None with fewer than three subjects.
        pitch: The mean absolute pitch error.
        yaw: The mean absolute yaw error.
    """

    name: str | None
    count: int
    subjects: int
    mean: float
    interval: tuple[float, float] | None
    pitch: float
    yaw: float

    @property
    def display_name(self) -> str:
        return "(null)" if self.name is None else self.name or "(empty)"


@dataclass(frozen=True)
class RowGroups:
    """The assignment of n rows to groups."""

    column: str
    names: list[str | None]
    indices: np.ndarray  # (n,) into `names`.

    @cached_property
    def _member_indices(self) -> list[np.ndarray]:
        counts = np.bincount(self.indices, minlength=len(self.names))
        return np.split(np.argsort(self.indices, kind="stable"), np.cumsum(counts)[:-1])

    def take_rows(self, row_indices: np.ndarray) -> RowGroups:
        return replace(self, indices=self.indices[row_indices])

    def get_row_names(self) -> pa.Array:
        return pa.array(self.names, pa.string()).take(self.indices)

    def summarize_errors(
        self, errors: np.ndarray, subject_indices: np.ndarray
    ) -> list[GroupSummary]:
        """Summarize (n, 3) angular, pitch and yaw `errors` for each group that has a row."""
        summaries = []
        for name, member_indices in zip(self.names, self._member_indices, strict=True):
            if not len(member_indices):
                continue
            group_errors = errors[member_indices]
            group_subjects = subject_indices[member_indices]
            subject_count = int(np.count_nonzero(np.bincount(group_subjects)))
            interval = None
            if subject_count >= MIN_INTERVAL_SUBJECTS:
                interval = compute_jackknife_interval(group_errors[:, 0], group_subjects)
            mean, pitch, yaw = group_errors.mean(axis=0).tolist()
            summaries.append(
                GroupSummary(name, len(group_errors), subject_count, mean, interval, pitch, yaw)
            )
        return summaries


def assign_groups(
    dataset: LoadedDataset,
    mask: np.ndarray,
    group_by: str | None,
    bins: Sequence[float] | None = None,
) -> RowGroups | None:
    """Assign a group to every row of `dataset`, or return None without `group_by`.

    Args:
        dataset: The scored dataset.
        mask: (n,) the selected rows, whose values define the groups. The others count as null.
        group_by: A column or an SQL expression. A column in radians is grouped in degrees.
        bins: Increasing bin edges. By default, a number with many values gets round edges.
    """
    if group_by is None:
        if bins is not None:
            raise LgdataError(t"{Argument('bins')} needs {Argument('group_by')}.")
        return None
    import polars as pl

    table = QueryTable.from_dataset(dataset)
    if group_by in table.radian_columns:
        group_by += DEGREES_SUFFIX
    if group_by in table.column_names:
        values = table.get_column(group_by)
    else:
        values = table.evaluate_expression(group_by, "group_by")
    if values.dtype.is_nested():
        cause = f"It has several values per row. Choose one, as in {group_by}[1]."
        raise table.make_error(group_by, "group_by", cause)
    if values.dtype.is_float():
        mask = mask & values.is_finite().fill_null(False).to_numpy()
    values = pl.select(pl.when(pl.Series(mask)).then(values)).to_series()
    if bins is not None:
        if not values.dtype.is_numeric():
            raise LgdataError(
                t"{Argument('bins')} needs numbers, and {group_by} is {values.dtype}."
            )
        return _group_by_bins(group_by, values, _check_edges(bins))
    max_unbinned = _MAX_UNBINNED_FLOATS if values.dtype.is_float() else _MAX_UNBINNED_INTEGERS
    if values.dtype.is_numeric() and values.drop_nulls().n_unique() > max_unbinned:
        return _group_by_bins(group_by, values, _choose_edges(values, DEGREES_SUFFIX in group_by))
    return _group_by_values(group_by, values)


def _group_by_values(column: str, values: pl.Series) -> RowGroups:
    distinct_values = values.drop_nulls().unique().sort()
    if len(distinct_values) > MAX_GROUP_COUNT:
        raise LgdataError(
            t"{Argument('group_by')} {column!r} has {len(distinct_values):,} values, and the limit "
            t"is {MAX_GROUP_COUNT}. Narrow the rows with {Argument('filter')}."
        )
    if values.dtype.is_float():
        names = list(map(_format_number, distinct_values.to_numpy()))
    else:
        names = [
            str(value).lower() if isinstance(value, bool) else str(value)
            for value in distinct_values
        ]
    indices = (values.rank("dense") - 1).fill_null(len(names)).to_numpy()
    return RowGroups(column, [*names, None], indices)


def _group_by_bins(column: str, values: pl.Series, edges: np.ndarray) -> RowGroups:
    """Group `values` into the bins [low, high) of `edges`, and an open-ended bin at each end."""
    labels = list(map(_format_number, edges))
    names = [
        f"below {labels[0]}",
        *(f"{low} to {high}" for low, high in pairwise(labels)),
        f"{labels[-1]} or more",
    ]
    numbers = values.to_numpy()
    if values.dtype.is_float():
        edges = edges.astype(numbers.dtype)  # A float32 0.7 is below the float64 edge 0.7.
    indices = np.where(values.is_null().to_numpy(), len(names), np.digitize(numbers, edges))
    return RowGroups(column, [*names, None], indices)


def _check_edges(bins: Sequence[float]) -> np.ndarray:
    try:
        edges = np.array(bins, float)
    except TypeError, ValueError:
        edges = np.empty(0)
    is_valid = edges.ndim == 1 and 0 < len(edges) < MAX_GROUP_COUNT and np.isfinite(edges).all()
    if not is_valid or (np.diff(edges) <= 0).any():
        raise LgdataError(
            t"{Argument('bins')} must be 1 to {MAX_GROUP_COUNT - 1} finite edges in increasing "
            t"order, such as -30, 0, 30."
        )
    return edges


def _choose_edges(values: pl.Series, is_degrees: bool) -> np.ndarray:
    """Return equally spaced, round edges that cover all but the tails of `values`."""
    numbers = values.drop_nulls().to_numpy().astype(float)
    low, high = np.quantile(numbers, [_TAIL_QUANTILE, 1 - _TAIL_QUANTILE])
    if low == high:
        low = numbers.min()
        high = numbers.max()
    min_width = max((high - low) / _MAX_DEFAULT_BIN_COUNT, np.spacing(abs(high)))
    exponent = math.floor(math.log10(min_width))
    widths = [mantissa * 10.0**exponent for mantissa in _WIDTH_MANTISSAS]
    if is_degrees and exponent >= 0:
        widths = [*_DEGREE_WIDTHS, *widths]
    width = next((width for width in widths if width >= min_width), widths[-1])
    multiples = np.arange(math.floor(low / width), math.floor(high / width) + 2)
    return np.round(multiples * float(width), max(0, -exponent))


def _format_number(number: np.floating) -> str:
    """Return the shortest text that identifies `number` in its own precision."""
    return np.format_float_positional(number + 0, trim="-")  # Adding 0 turns -0 into 0.
