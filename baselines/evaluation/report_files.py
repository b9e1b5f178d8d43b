"""The per-row table of `evaluate` and `compare`, and the files that both write to `out`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from lgdata.baselines.evaluation.groups import RowGroups
from lgdata.baselines.evaluation.predictions_csv import PREDICTION_COLUMNS
from lgdata.baselines.evaluation.scoring import ScoredPredictions
from lgdata.io.csv_writer import write_csv
from lgdata.io.files import write_json, write_text
from lgdata.io.outputs import remove_generated_outputs, resolve_output_path
from lgdata.reporting.tables import ResultTable, format_latex_document, format_markdown_document

ROWS_FILE = "rows.csv"
_AXIS_ERROR_COLUMNS = ["pitch_error", "yaw_error"]
_FIGURE_SUFFIXES = ("png", "pdf")
_CSV_BATCH_ROWS = 1 << 14


def build_row_table(scored: ScoredPredictions, groups: RowGroups | None) -> pa.Table:
    """Return `PREDICTION_COLUMNS`, the axis errors and any `group`, for each row of `scored`."""
    rows = scored.rows
    columns = [
        *(rows.ids, rows.subjects, *scored.predicted_gaze.T),
        *(scored.angular_errors, *rows.gaze.T, *scored.axis_errors.T),
    ]
    # Models differ in their output precision, and the tables of a comparison are concatenated.
    columns = [item.astype("f8") if isinstance(item, np.ndarray) else item for item in columns]
    table = pa.table(columns, names=[*PREDICTION_COLUMNS, *_AXIS_ERROR_COLUMNS])
    return table.append_column("group", groups.get_row_names()) if groups else table


def write_row_table(path: Path, table: pa.Table) -> None:
    """Write `table`, from `build_row_table`, as a CSV file of predictions."""
    table = table.drop_columns(_AXIS_ERROR_COLUMNS)
    rows = (
        row
        for batch in table.to_batches(_CSV_BATCH_ROWS)
        for row in zip(*batch.to_pydict().values(), strict=True)
    )
    write_csv(path, table.column_names, rows)


def resolve_report_paths(
    directory: Path | str | None, stem: str, figure_stems: Sequence[str], input_paths: list[Path]
) -> dict[str, Path]:
    """Return the output files in `directory` by name. None may be one of `input_paths`."""
    if not directory:
        return {}
    names = [f"{stem}.{suffix}" for suffix in ("md", "tex", "json")]
    names += [f"{name}.{suffix}" for name in figure_stems for suffix in _FIGURE_SUFFIXES]
    return {
        name: resolve_output_path(Path(directory) / name, inputs=input_paths)
        for name in [*names, ROWS_FILE]
    }


def get_figure_paths(output_paths: dict[str, Path], stem: str) -> list[Path]:
    return [output_paths[f"{stem}.{suffix}"] for suffix in _FIGURE_SUFFIXES]


def remove_stale_figure(output_paths: dict[str, Path], stem: str) -> None:
    """Delete the figure `stem` that an earlier report left beside `output_paths`."""
    directory = output_paths[ROWS_FILE].parent
    remove_generated_outputs(directory / f"{stem}.{suffix}" for suffix in _FIGURE_SUFFIXES)


def write_report_tables(
    output_paths: dict[str, Path], stem: str, result: object, tables: list[ResultTable]
) -> None:
    """Write `tables` as Markdown and LaTeX, and `result` as JSON, to the files named `stem`."""
    write_text(output_paths[f"{stem}.md"], format_markdown_document(tables))
    write_text(output_paths[f"{stem}.tex"], format_latex_document(tables))
    write_json(output_paths[f"{stem}.json"], result)
