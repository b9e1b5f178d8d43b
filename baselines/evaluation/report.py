"""What the results of `evaluate` and `compare` share: a per-row table, and a notebook display."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from lgdata.reporting.tables import ResultTable, format_html_document

if TYPE_CHECKING:
    import polars as pl


class Report(ABC):
    """The base of a result dataclass. Its per-row table is no field, and so not in its JSON."""

    _row_table: pa.Table | None = None

    @cached_property
    def rows(self) -> pl.DataFrame:
        """A Polars table of the scored rows. In a comparison, the first column is `entry`.

        The columns are `id`, `subject`, the prediction `gaze_x` to `gaze_z`, `error`, the label
        `true_x` to `true_z`, `pitch_error`, `yaw_error`, and with `group_by` also `group`.
        """
        import polars as pl

        return pl.DataFrame(self._row_table)

    @abstractmethod
    def build_tables(self) -> list[ResultTable]:
        """Return the tables of the report."""

    def _repr_html_(self) -> str:
        return format_html_document(*self.build_tables())


def attach_row_table(report: Report, table: pa.Table) -> None:
    """Make `table` the `rows` of the frozen `report`."""
    object.__setattr__(report, "_row_table", table)
