"""A user's `labels.csv`. Each column is parsed, refused, or reported as unused."""

import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from lgdata.annotations.gaze_columns import GazeColumns
from lgdata.annotations.headers import find_column
from lgdata.annotations.kept_columns import KeptColumns, parse_column_requests
from lgdata.annotations.label_table import Label as Label
from lgdata.annotations.label_table import LabelTable
from lgdata.annotations.media_columns import PATH_COLUMN_ALIASES, MediaColumns
from lgdata.errors import FileError
from lgdata.io.csv_reader import LINE_COLUMN, CsvReader, normalize_column_name
from lgdata.splits import SPLIT_ALIASES

MAX_FILE_BYTES = 512 << 20
_MAX_PLAUSIBLE_ANGLE_RAD = np.pi / 2
_MIN_ANGLE_COUNT_FOR_UNIT_CHECK = 3
# Smaller focal lengths are probably in millimeters.
_MIN_FX_FY_PX = 50
_MIN_FOCAL_COLUMN_PX = 140

TARGET_COLUMNS = ["target_x", "target_y", "target_z"]
SCREEN_COLUMNS = ["screen_x", "screen_y"]
_INTRINSICS_COLUMNS = ["fx", "fy", "cx", "cy"]
_DISTORTION_COLUMNS = ["k1", "k2", "p1", "p2", "k3"]
_SUBJECT_COLUMN_PATTERN = (
    r"(subject|subj|participant|person|user|identity)(_?(id|name|no|nr|number|code))?|pid"
)
_SPLIT_COLUMN_PATTERN = r"split|set|subset|partition"
_FOCAL_COLUMN_PATTERN = r"focal(_?length)?(_in)?(_px|_pixels)?"
# The separator in 1,024 may be a thousands separator or a decimal one.
_AMBIGUOUS_NUMBER_PATTERN = r"[1-9][.,]\d{3}"


@dataclass(frozen=True)
class Labels:
    rows: LabelTable  # Sorted by path.
    unused_columns: list[str]
    in_degrees: bool
    kept_columns: KeptColumns


def read_labels(
    path: Path,
    subject_column: str | None = None,
    prefer_screen: bool = False,
    keep_columns: str | None = None,
) -> Labels:
    """Parse and validate the CSV file at `path`.

    Args:
        path: The file. The paths in it must be inside its directory.
        subject_column: The subjects' column, or None to recognize it by its name.
        prefer_screen: Use the screen pixels if the file also has directions or targets.
        keep_columns: Further columns to read, each as NAME or NAME:TYPE, separated by commas.
    """
    reader = CsvReader.from_path(path, PATH_COLUMN_ALIASES, MAX_FILE_BYTES)
    media_columns = MediaColumns.from_header(reader)
    kept_types = parse_column_requests(reader, keep_columns) if keep_columns else {}
    if subject_column:
        subject_column = normalize_column_name(subject_column)
    else:
        subject_column = find_column(reader, _SUBJECT_COLUMN_PATTERN, "subject")
    split_column = find_column(reader, _SPLIT_COLUMN_PATTERN, "split")
    gaze_columns = GazeColumns.from_header(reader)
    label_field, label_columns = _find_label_columns(reader, gaze_columns, prefer_screen)
    intrinsics_columns = _find_intrinsics_columns(reader)
    distortion_columns = []
    if intrinsics_columns == _INTRINSICS_COLUMNS:
        distortion_columns = [name for name in _DISTORTION_COLUMNS if name in reader.columns]

    # Pixels and millimeters are read as text, to check them for thousands separators.
    text_columns = [*filter(None, [subject_column, split_column]), *intrinsics_columns]
    numeric_columns = list(distortion_columns)
    if label_field == "gaze":
        numeric_columns += label_columns
    else:
        text_columns += label_columns
    table = _read_table(
        reader, [*media_columns.column_names, *text_columns], numeric_columns, list(kept_types)
    )
    media = media_columns.parse_rows(table)
    kept_columns = KeptColumns.from_table(reader, table, kept_types, media.ids)
    # A numeric column that is also kept was read as text.
    kept_numeric_columns = [name for name in numeric_columns if name in kept_types]
    table = table.with_columns(reader.parse_numeric_columns(table, kept_numeric_columns))

    if label_field == "gaze":
        label_values = gaze_columns.parse_gaze(table)
    elif label_columns == ["target"]:
        label_values = _parse_camera_targets(reader, table)
    else:
        label_values = _parse_coordinates(reader, table, label_columns)
    columns = {label_field: label_values, "image": np.array(media.paths, object)}
    if media.has_video:
        columns["frame"] = np.array(media.frames, object)
        columns["time"] = np.array(media.times, object)
    if subject_column:
        columns["subject"] = _parse_subjects(reader, table, subject_column)
    if split_column:
        columns["split"] = _parse_splits(reader, table, split_column)
    if intrinsics_columns:
        columns["intrinsics"] = _parse_intrinsics(reader, table, intrinsics_columns)
    if distortion_columns:
        columns["distortion"] = _parse_distortion(table, distortion_columns)

    rows = LabelTable(columns)[columns["image"].argsort(kind="stable")]
    used_columns = {*media.used_columns, *text_columns, *numeric_columns, *kept_types}
    unused_columns = [name for name in reader.columns if name and name not in used_columns]
    in_degrees = label_field == "gaze" and gaze_columns.is_in_degrees
    return Labels(rows, unused_columns, in_degrees, kept_columns)


def check_angle_unit(labels: Labels, path: Path) -> None:
    """Refuse `labels` whose header in `path` says degrees, but whose range is that of radians.

    Read as degrees, such values would make every gaze nearly parallel to the optical axis.
    """
    if not labels.in_degrees:
        return
    abs_gaze_xy = np.abs(np.nan_to_num(labels.rows.columns["gaze"][:, :2]))
    has_enough_angles = np.count_nonzero(abs_gaze_xy) >= _MIN_ANGLE_COUNT_FOR_UNIT_CHECK
    if has_enough_angles and abs_gaze_xy.max() < np.radians(_MAX_PLAUSIBLE_ANGLE_RAD):
        raise FileError(
            path,
            f"no angle is over {np.degrees(abs_gaze_xy.max()):.2f} degrees, so they look like "
            "radians. If they are, name the columns pitch_rad and yaw_rad.",
        )


def _read_table(
    reader: CsvReader,
    text_columns: Sequence[str],
    numeric_columns: Sequence[str],
    kept_columns: Sequence[str],
) -> pl.DataFrame:
    """Read each of the named columns once, and all of `kept_columns` as text."""
    reader.require_columns([*text_columns, *numeric_columns])
    table = reader.read_columns(
        list(dict.fromkeys([*text_columns, *kept_columns])),
        [name for name in numeric_columns if name not in kept_columns],
        verbatim_columns=[name for name in kept_columns if name not in text_columns],
    )
    if not len(table):
        raise FileError(reader.path, "has a header but no rows")
    return table


def _find_label_columns(
    reader: CsvReader, gaze_columns: GazeColumns, prefer_screen: bool
) -> tuple[str, list[str]]:
    """Return the field of `Label` that the header of `reader` provides, and its columns."""
    has_screen = not set(SCREEN_COLUMNS).isdisjoint(reader.columns)
    if not (prefer_screen and has_screen):
        if gaze_columns.column_names:
            return "gaze", gaze_columns.column_names
        if not set(TARGET_COLUMNS).isdisjoint(reader.columns):
            return "target", TARGET_COLUMNS
    if has_screen:
        return "screen", SCREEN_COLUMNS
    if "target" in reader.columns:
        return "target", ["target"]
    raise gaze_columns.make_missing_columns_error(
        ", or target_x, target_y and target_z, or screen_x and screen_y"
    )


def _find_intrinsics_columns(reader: CsvReader) -> list[str]:
    """Return fx, fy, cx and cy, or the focal length column, or no column of `reader`."""
    if not set(_INTRINSICS_COLUMNS).isdisjoint(reader.columns):
        if "k4" in reader.columns:
            cause = (
                "k4 belongs to a fisheye or rational lens model, and the columns support only "
                "k1, k2, p1, p2 and k3. Undistort the images first, or give a rational model in a "
                "camera file."
            )
            raise reader.make_error(reader.header_line, cause)
        return _INTRINSICS_COLUMNS
    focal_column = find_column(reader, _FOCAL_COLUMN_PATTERN, "focal")
    if focal_column:
        return [focal_column]
    for name in reader.columns:
        if "focal" in name:
            cause = f"{name} is not understood. Give the focal length in pixels, as focal_px."
            raise reader.make_error(reader.header_line, cause)
    return []


def _parse_camera_targets(reader: CsvReader, table: pl.DataFrame) -> np.ndarray:
    """Return (n, 3) zeros for a `table` in which every target is the word `camera`."""
    invalid_rows = table.filter(pl.col("target").str.to_lowercase() != "camera")
    if len(invalid_rows):
        raise reader.make_error(
            invalid_rows[LINE_COLUMN][0],
            f"the target is {invalid_rows['target'][0]!r}. Write camera, or use "
            f"{', '.join(TARGET_COLUMNS)}.",
        )
    return np.zeros((len(table), 3))


def _parse_coordinates(reader: CsvReader, table: pl.DataFrame, columns: list[str]) -> np.ndarray:
    """Return `columns`, which hold pixels or millimeters, as (n, len(columns)) floats.

    A value such as 1,820 is refused unless another field shows the comma to be a decimal separator.
    """
    fields = table.unpivot(columns, index=LINE_COLUMN, variable_name="column")
    for separator in ".,":
        separated_fields = fields.filter(pl.col("value").str.contains(separator, literal=True))
        is_ambiguous = separated_fields["value"].str.contains(f"^-?{_AMBIGUOUS_NUMBER_PATTERN}$")
        if len(separated_fields) and is_ambiguous.all():
            line_number, column, text = separated_fields.row(0)
            cause = f"{column} is {text}. Write it with no thousands separator."
            raise reader.make_error(line_number, cause)
    return reader.parse_numeric_columns(table, columns).to_numpy()


def _parse_subjects(reader: CsvReader, table: pl.DataFrame, column: str) -> np.ndarray:
    """Return `column`. Two spellings of one subject are refused, as they could be in two splits."""
    spelling_by_normalized_name: dict[str, str] = {}
    first_rows = table.unique(column, maintain_order=True, keep="first")
    for line_number, subject in first_rows.select(LINE_COLUMN, column).rows():
        if not subject:
            raise reader.make_error(line_number, f"the {column} field is empty")
        first_spelling = spelling_by_normalized_name.setdefault(
            _normalize_subject(subject), subject
        )
        if first_spelling != subject:
            raise reader.make_error(
                line_number,
                f"the subject {subject!r} may be the same as {first_spelling!r}. Use one spelling, "
                "or clearly different names.",
            )
    return _intern_strings(table[column])


def _intern_strings(strings: pl.Series) -> np.ndarray:
    """Return `strings` as (n,) objects. One object per distinct value saves 50 bytes per row."""
    return np.fromiter(map(sys.intern, strings), object, len(strings))


def _normalize_subject(subject: str) -> str:
    """Return `subject` without case, extra spaces, trailing punctuation, leading zeros or `.0`."""
    words = unicodedata.normalize("NFKC", subject).casefold().rstrip(".,;\0").split()
    return re.sub(r"(?<!\d)0+(?=\d)|\.0$", "", " ".join(words))


def _parse_splits(reader: CsvReader, table: pl.DataFrame, column: str) -> np.ndarray:
    splits = table[column].str.to_lowercase().replace_strict(SPLIT_ALIASES, default=None)
    invalid_rows = table.filter(splits.is_null())
    if len(invalid_rows):
        hint = "" if column == "split" else " If the column has another meaning, rename it."
        raise reader.make_error(
            invalid_rows[LINE_COLUMN][0],
            f"the {column} is {invalid_rows[column][0]!r}. Expected train, validation or "
            f"test.{hint}",
        )
    return _intern_strings(splits)


def _parse_intrinsics(reader: CsvReader, table: pl.DataFrame, columns: list[str]) -> np.ndarray:
    """Return each row's fx, fy, cx and cy, or NaN where `columns` are all empty."""
    is_focal_only = len(columns) == 1
    min_focal_length = _MIN_FOCAL_COLUMN_PX if is_focal_only else _MIN_FX_FY_PX
    values = reader.parse_numeric_columns(table, columns).to_numpy()
    is_empty = np.isnan(values).all(axis=1)
    is_valid = np.isfinite(values).all(axis=1) & (values[:, :2] >= min_focal_length).all(axis=1)
    is_ambiguous = pl.any_horizontal(pl.col(columns).str.contains(f"^{_AMBIGUOUS_NUMBER_PATTERN}$"))
    is_valid &= ~table.select(is_ambiguous).to_series().to_numpy()
    invalid_line_numbers = table[LINE_COLUMN].filter(~is_empty & ~is_valid)
    if len(invalid_line_numbers):
        expected = columns[0] if is_focal_only else "all of fx, fy, cx and cy or none,"
        cause = f"give {expected} in pixels, with no thousands separator"
        raise reader.make_error(invalid_line_numbers[0], cause)
    if is_focal_only:
        values = np.column_stack([values, values, np.full((len(values), 2), np.nan)])
    return values


def _parse_distortion(table: pl.DataFrame, columns: list[str]) -> np.ndarray:
    """Return each row's five coefficients, with 0 for those that are empty or not in `columns`."""
    coefficients = [
        pl.col(name).fill_nan(0) if name in columns else pl.lit(0.0).alias(name)
        for name in _DISTORTION_COLUMNS
    ]
    return table.select(coefficients).to_numpy()
