"""The tables of `reproduce` in which every cell of a column is scored on the same rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lgdata.baselines.evaluation.experiment_names import format_run_label
from lgdata.baselines.evaluation.intervals import format_interval
from lgdata.baselines.evaluation.result_records import DatasetResult, EntryResult, ErrorDifference
from lgdata.baselines.evaluation.selection import format_selection
from lgdata.io.text import CellValue
from lgdata.reporting.tables import ResultTable

if TYPE_CHECKING:
    import polars as pl

_CELL_SCHEMA = {
    **dict.fromkeys(["model", "trained_on", "tested_on", "split"], str),
    **dict.fromkeys(["rows", "subjects", "seeds"], int),
    **dict.fromkeys(["error", "seed_sd", "row_sd", "error_low", "error_high"], float),
    **dict.fromkeys(["pitch", "yaw", "difference", "difference_seed_sd"], float),
    **dict.fromkeys(["difference_low", "difference_high"], float),
}


def build_cell_table(columns: Sequence[DatasetResult]) -> pl.DataFrame:
    """Return one row for each cell of `columns`."""
    import polars as pl

    rows = []
    for column in columns:
        for cell in column.entries:
            error = cell.error
            values: list[CellValue] = [cell.model, cell.trained_on, column.dataset, column.split]
            values += [column.count, column.subjects, len(error.seeds)]
            values += [error.mean, error.spread, error.std, *(cell.interval or (None, None))]
            values += [error.pitch, error.yaw]
            if difference := cell.difference:
                values += [difference.mean, difference.spread, *(difference.interval or ())]
            rows.append(dict(zip(_CELL_SCHEMA, values, strict=False)))  # The rest is null.
    return pl.DataFrame(rows, _CELL_SCHEMA)


def build_overview_table(columns: Sequence[DatasetResult]) -> ResultTable:
    """Return a table with a row for each entry, and a column for each of `columns`."""
    cells_by_entry: dict[tuple[str, str | None], dict[str, EntryResult]] = {}
    for column in columns:
        for cell in column.entries:
            cells_by_entry.setdefault((cell.model, cell.trained_on), {})[column.dataset] = cell
    label_columns = ["model", "trained on"]
    rows: list[list[CellValue]] = []
    best_cells = set()
    for labels, cells in cells_by_entry.items():
        row: list[CellValue] = list(labels)
        for column in columns:
            result = cells.get(column.dataset)
            if result is _find_best_cell(column.entries) is not None:
                best_cells.add((len(rows), len(row)))
            row.append(result.error.format_mean() if result else None)
        rows.append(row)
    header = [*label_columns, *(format_dataset_label(c.dataset, c.partial) for c in columns)]
    sentences = [
        f"Mean angular error in degrees{_format_seed_note(columns)}. All cells of a column are "
        "scored on the same rows, and its lowest error is marked.",
        *map(_describe_column, columns),
    ]
    return ResultTable("All models on all datasets", header, rows, " ".join(sentences), best_cells)


def build_ablation_table(columns: Sequence[DatasetResult], variants: Sequence[str]) -> ResultTable:
    """Return the errors of `variants` in `columns`, with their differences from the first."""
    rows: list[list[CellValue]] = []
    best_cells = set()
    header = ["variant", "trained on", "tested on", "error", "difference", "95% interval"]
    for (train_name, test_name), cells in group_variant_cells(columns, variants).items():
        for cell in cells:
            if cell is _find_best_cell(cells):
                best_cells.add((len(rows), header.index("error")))
            difference = _format_difference(cell.difference) if cell.difference else [None, None]
            rows.append([cell.model, train_name, test_name, cell.error.format_mean(), *difference])
    sentences = [
        f"Mean angular error in degrees, and its difference from that of {''.join(variants[:1])}"
        f"{_format_seed_note(columns)}. The interval of a difference is from resampling subjects, "
        "and excludes the variance between seeds.",
        *(f"{column.dataset}: {_describe_rows(column)}." for column in columns if column.entries),
    ]
    return ResultTable("Ablation", header, rows, " ".join(sentences), best_cells)


def group_variant_cells(
    columns: Sequence[DatasetResult], variants: Sequence[str]
) -> dict[tuple[str, str], list[EntryResult]]:
    """Return the cells of `variants` in `columns`, by training set and test dataset."""
    groups: dict[tuple[str, str], list[EntryResult]] = {}
    for column in columns:
        for cell in column.entries:
            if cell.trained_on and cell.model in variants:
                groups.setdefault((cell.trained_on, column.dataset), []).append(cell)
    return groups


def format_dataset_label(name: str, is_partial: bool) -> str:
    return f"{name} (partial)" if is_partial else name


def _find_best_cell(cells: Sequence[EntryResult]) -> EntryResult | None:
    return min(cells, key=lambda cell: cell.error.mean) if len(cells) > 1 else None


def _format_difference(difference: ErrorDifference) -> list[str]:
    spread = "" if difference.spread is None else f" ± {difference.spread:.2f}"
    return [f"{difference.mean:+.2f}{spread}", format_interval(difference.interval)]


def _format_seed_note(columns: Sequence[DatasetResult]) -> str:
    seed_counts = {len(cell.error.seeds) for column in columns for cell in column.entries} - {1}
    counts = " or ".join(map(str, sorted(seed_counts)))
    return f", ± the SD over {counts} seeds" if counts else ""


def _describe_rows(column: DatasetResult) -> str:
    assert column.split
    scope = format_selection(column.split, column.count)
    if column.left_out:
        scope += f", without {column.left_out:,} rows of training subjects"
    if column.seen_people:
        scope += f", of which {column.seen_people:,} are of subjects in a training split too"
    return scope


def _describe_column(column: DatasetResult) -> str:
    """Return the sentences that name the rows of `column`, and each exception among its entries."""
    sentences = [f"{column.dataset}: {_describe_rows(column) if column.entries else 'no result'}."]
    max_own_rows = max((cell.own_rows for cell in column.entries), default=0)
    labels_by_mismatch: dict[str, list[str]] = {}
    for cell in column.entries:
        label = format_run_label(cell.model, cell.trained_on)
        if cell.own_rows < max_own_rows:
            sentences.append(
                f"{label} has predictions for only {cell.own_rows:,} of {max_own_rows:,} rows."
            )
        if cell.recipe_mismatch:
            labels_by_mismatch.setdefault(str(cell.recipe_mismatch), []).append(label)
    sentences += [f"{', '.join(labels)}: {text}" for text, labels in labels_by_mismatch.items()]
    sentences += [f"{label} is not scored: {cause}" for label, cause in column.unscored.items()]
    return " ".join(sentences)
