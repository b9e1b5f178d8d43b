"""The results of `lgdata reproduce`, and the paper's tables."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from lgdata.baselines.evaluation.importance import Importance
from lgdata.baselines.evaluation.overview_tables import (
    build_ablation_table,
    build_cell_table,
    build_overview_table,
    format_dataset_label,
)
from lgdata.baselines.evaluation.result_records import (
    DatasetResult,
    ErrorSummary,
    RetentionComparison,
    TrainTestResult,
)
from lgdata.io.outputs import GENERATOR_TAG
from lgdata.io.text import CellValue
from lgdata.reporting.tables import ResultTable, format_html_document

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True, repr=False)
class Results:
    """The result of `reproduce`. Errors are in degrees.

    Attributes:
        within: The errors on each dataset of the models that were trained on it.
        cross: The errors for each ordered pair of datasets, by the paper's protocol.
        leave_one_out: The cross-validation errors on each dataset.
        retention: The kept samples of each dataset, with the paper's counts.
        importance: The permutation importance on each dataset, by its name.
        overview: For each test dataset, the errors of all entries on the same rows.
        variants: The names of the variants. The first is the reference.
        filter: The expression that the scored rows satisfy.
    """

    within: list[TrainTestResult]
    cross: list[TrainTestResult]
    leave_one_out: list[TrainTestResult]
    retention: list[RetentionComparison]
    importance: dict[str, Importance]
    overview: list[DatasetResult] = field(default_factory=list)
    variants: list[str] = field(default_factory=list)
    filter: str | None = None
    origin: str = GENERATOR_TAG

    def __repr__(self) -> str:
        return "\n\n".join(table.format_text() for table in self.build_tables())

    def _repr_html_(self) -> str:
        return format_html_document(*self.build_tables())

    @property
    def cells(self) -> pl.DataFrame:
        """A Polars table with one row for each entry and test dataset in `overview`."""
        return build_cell_table(self.overview)

    def build_tables(self) -> list[ResultTable]:
        """Return the tables that have at least one row."""
        row_note = self._format_note("rows")
        fold_note = self._format_note("subjects") + "".join(
            f" For {result.trained_on}, each fold is a group of subjects."
            for result in self.leave_one_out
            if result.has_subject_groups
        )
        error_tables = [
            build_overview_table(self.overview if self._exceeds_paper_tables() else []),
            build_ablation_table(self.overview, self.variants),
            _build_error_table(
                "Within a dataset (as the paper's Table III)", self.within, row_note
            ),
            self._build_axis_table(),
            self._build_cross_dataset_table(row_note),
            _build_error_table("Leave-one-subject-out", self.leave_one_out, fold_note),
        ]
        if self.filter:
            filter_note = f"Only rows with {self.filter} are scored."
            error_tables = [
                replace(table, note=f"{table.note} {filter_note}") for table in error_tables
            ]
        return [table for table in [self._build_retention_table(), *error_tables] if table.rows]

    def _exceeds_paper_tables(self) -> bool:
        """Return True if `overview` has a result that the paper's tables have no cell for."""
        pairs = {(result.trained_on, result.tested_on) for result in self.within + self.cross}
        return any(
            column.unscored
            or any((cell.trained_on, column.dataset) not in pairs for cell in column.entries)
            for column in self.overview
        )

    def _format_note(self, population: str) -> str:
        summaries = [
            summary for result in self.within + self.cross for summary in result.ours.values()
        ]
        seed_count = max((len(summary.seeds) for summary in summaries), default=1)
        seed_std = f" ± its SD over {seed_count} seeds" if seed_count > 1 else ""
        return (
            f"Mean angular error in degrees{seed_std}, and in parentheses the SD over "
            f"{population}. The lowest error is marked."
        )

    def _build_retention_table(self) -> ResultTable:
        rows = [
            (name, summary.samples, summary.kept, _format_percent(summary.retention, 2))
            for comparison in self.retention
            for name, summary in (
                (comparison.dataset, comparison.ours),
                (_format_paper_label(comparison.dataset), comparison.paper),
            )
            if summary
        ]
        header = ["dataset", "samples", "kept", "retention"]
        return ResultTable("Retention (as the paper's Table II)", header, rows)

    def _build_axis_table(self) -> ResultTable:
        rows = [
            (result.trained_on, result.split, errors.count, model_name, errors.pitch, errors.yaw)
            for result in self.within
            for model_name, errors in result.ours.items()
        ]
        title = "Pitch and yaw within a dataset"
        header = ["dataset", "split", "rows", "model", "pitch", "yaw"]
        return ResultTable(title, header, rows, "Mean absolute error in degrees.")

    def _build_cross_dataset_table(self, note: str) -> ResultTable:
        paired_names = {name for r in self.cross for name in (r.trained_on, r.tested_on)}
        columns = [column for column in self.overview if column.dataset in paired_names]
        dataset_names = [column.dataset for column in columns]
        results_by_pair = {(result.trained_on, result.tested_on): result for result in self.cross}
        label_columns = ["model", "trained on"]
        rows: list[list[CellValue]] = []
        best_cells = set()
        for model_name in _list_model_names(self.cross):
            for train_name in dataset_names:
                results = [results_by_pair.get((train_name, name)) for name in dataset_names]
                measured = [_format_error(r.ours, model_name) if r else None for r in results]
                published = [_format_error(r.paper, model_name) if r else None for r in results]
                if any(measured):
                    best_cells |= {
                        (len(rows), column_index)
                        for column_index, result in enumerate(results, len(label_columns))
                        if result and result.best_model == model_name
                    }
                    rows.append([model_name, train_name, *measured])
                if any(published):
                    rows.append([_format_paper_label(model_name), train_name, *published])
        header = [*label_columns, *(format_dataset_label(c.dataset, c.partial) for c in columns)]
        title = "Across datasets (as the paper's Table IV)"
        sentences = ["Each column is a test dataset.", note]
        sentences += [result.describe_rows() for result in self.cross]
        return ResultTable(title, header, rows, " ".join(sentences), best_cells)


def _build_error_table(title: str, results: list[TrainTestResult], note: str) -> ResultTable:
    """Return a table with a row for each of `results` and a column for each model."""
    model_names = _list_model_names(results)
    label_columns = ["dataset", "split", "rows"]
    rows: list[list[CellValue]] = []
    best_cells = set()
    for result in results:
        if result.best_model:
            best_cells.add((len(rows), len(label_columns) + model_names.index(result.best_model)))
        labels: list[CellValue] = [
            format_dataset_label(result.trained_on, result.partial),
            result.split,
            result.row_count,
        ]
        measured = [_format_error(result.ours, name) for name in model_names]
        rows.append([*labels, *measured, result.baseline, _format_percent(result.retention, 1)])
        if result.paper:
            labels = [_format_paper_label(result.trained_on), result.split, None]
            published = [_format_error(result.paper, name) for name in model_names]
            rows.append([*labels, *published, None, None])
    header = [*label_columns, *model_names, "constant", "retention"]
    return ResultTable(title, header, rows, note, best_cells)


def _list_model_names(results: list[TrainTestResult]) -> list[str]:
    """Return the trained models in `results`, and then resnet18 if only the paper reports it."""
    names = [name for result in results for name in result.ours]
    if any(result.paper for result in results):
        names.append("resnet18")
    return list(dict.fromkeys(names))


def _format_error(errors_by_model: dict[str, ErrorSummary], model_name: str) -> str | None:
    return str(errors_by_model[model_name]) if model_name in errors_by_model else None


def _format_paper_label(name: str) -> str:
    return f"{name}: the paper's figures"


def _format_percent(fraction: float | None, decimals: int) -> str | None:
    return None if fraction is None else f"{fraction:.{decimals}%}"
