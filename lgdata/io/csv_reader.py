"""A CSV reader that tolerates the dialects of spreadsheets and hand-edited files."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from lgdata.errors import FileError
from lgdata.io.files import check_file_size
from lgdata.io.text import sanitize_text

LINE_COLUMN = "#line"
_SEPARATORS = ",;\t|"
_MAX_HEADER_LINE_NUMBER = 50
_MAX_LINE_CHARACTERS = 1 << 16
# A note above the header, such as "file, pilot.xlsx", has fewer named columns than this.
_MIN_PREFERRED_HEADER_COLUMN_COUNT = 3
_MAX_LISTED_COLUMN_COUNT = 6
_MAX_QUOTED_CHARACTERS = 40
_BATCH_SIZE_ROWS = 20_000
_NOT_UTF8_MESSAGE = 'is not UTF-8 text. Save it as "CSV UTF-8".'
_NULL_VALUES = ["", "nan", "na", "n/a", "#n/a", "null", "none"]
_PADDING_CHARACTERS = ' \t\xa0"\x1a'
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z]{2})(?=[A-Z](?:[a-z]{2}|[A-Z]?\b))")


def normalize_column_name(header_text: str) -> str:
    """Convert `header_text` to snake case: `Gaze X`, `gazeX` and `gaze-x` become `gaze_x`."""
    spaced_text = _CAMEL_CASE_BOUNDARY.sub(" ", header_text.replace("°", " deg"))
    return "_".join(re.findall(r"[^\W_]+", spaced_text.lower()))


@dataclass(frozen=True)
class CsvReader:
    """A CSV file whose separator and header have been detected."""

    path: Path
    separator: str
    header_line: int  # From 1.
    columns: list[str]  # From `normalize_column_name`. An unnamed column has an empty name.

    @classmethod
    def from_path(cls, path: Path, key_columns: Sequence[str], max_bytes: int) -> CsvReader:
        """Find the header of `path`: the first line with one of `key_columns` and another name."""
        check_file_size(path, path.stat().st_size, max_bytes)
        candidates = []
        for line_number, line in enumerate(_read_first_lines(path), 1):
            for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
                fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                candidate = cls(
                    path, separator, line_number, list(map(normalize_column_name, fields))
                )
                has_key_column = not set(key_columns).isdisjoint(candidate.columns)
                if has_key_column and len(candidate._named_columns) > 1:
                    candidates.append(candidate)
        if not candidates:
            raise FileError(
                path,
                f"found no header with the column {key_columns[0]!r}, separated by commas, "
                f"semicolons or tabs, in its first {_MAX_HEADER_LINE_NUMBER} lines",
            )
        preferred_candidates = (
            candidate
            for candidate in candidates
            if len(candidate._named_columns) >= _MIN_PREFERRED_HEADER_COLUMN_COUNT
        )
        reader = next(preferred_candidates, candidates[0])
        for name in reader._named_columns:
            if reader.columns.count(name) > 1:
                raise reader.make_error(reader.header_line, f"two columns are named {name}")
        return reader

    @property
    def _named_columns(self) -> list[str]:
        return [name for name in self.columns if name]

    def require_columns(self, names: Sequence[str]) -> None:
        """Raise `FileError` unless the header has all of `names`."""
        missing_names = [name for name in names if name not in self.columns]
        if missing_names:
            listed_names = ", ".join(missing_names[:_MAX_LISTED_COLUMN_COUNT])
            raise self.make_error(self.header_line, f"the header lacks {listed_names}")

    def make_error(self, line: int, cause: str) -> FileError:
        """Return an error that reports `cause` at the line number `line` of this file."""
        return FileError(self.path, f"line {line}: {sanitize_text(cause)}")

    def read_columns(
        self,
        text_columns: Sequence[str],
        numeric_columns: Sequence[str] = (),
        verbatim_columns: Sequence[str] = (),
    ) -> pl.DataFrame:
        """Read the named columns and `LINE_COLUMN`, skipping empty rows and repeated headers.

        Args:
            text_columns: Returned as stripped strings.
            numeric_columns: Parsed with a decimal point or comma. An empty field is NaN.
            verbatim_columns: Those of `text_columns` that keep their quotation marks.
        """
        return pl.concat(self.read_batches(text_columns, numeric_columns, verbatim_columns))

    def read_batches(
        self,
        text_columns: Sequence[str],
        numeric_columns: Sequence[str],
        verbatim_columns: Sequence[str] = (),
    ) -> Iterator[pl.DataFrame]:
        """Yield the result of `read_columns` for these columns, in batches.

        There is always at least one batch.
        """
        stripped_text = [
            pl.col(name).str.strip_chars(None if name in verbatim_columns else _PADDING_CHARACTERS)
            for name in text_columns
        ]
        row_count = 0
        frame = None
        for frame in self._read_strict_batches(text_columns, numeric_columns):
            if frame is None:
                break
            line_numbers = pl.int_range(len(frame)) + self.header_line + 1 + row_count
            yield frame.with_columns(*stripped_text, line_numbers.alias(LINE_COLUMN))
            row_count += len(frame)
        if frame is not None:
            return
        for frame in self._read_text_batches([*text_columns, *numeric_columns], row_count):
            parsed_columns = self.parse_numeric_columns(frame, numeric_columns)
            yield frame.with_columns(parsed_columns).with_columns(stripped_text)

    def parse_numeric_columns(self, frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
        """Convert the string columns `names` of `frame` to floats, with NaN for empty fields."""
        columns = []
        for name in names:
            values = frame[name].str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            if values.has_nulls():
                text = frame[name].str.strip_chars(_PADDING_CHARACTERS)
                text = text.str.replace_many({",": ".", "\u2212": "-"})
                values = text.cast(pl.Float64, strict=False)
                is_null_text = text.str.to_lowercase().is_in(_NULL_VALUES)
                invalid_rows = frame.filter(values.is_null() & ~is_null_text)
                if len(invalid_rows):
                    invalid_text = invalid_rows[name][0][:_MAX_QUOTED_CHARACTERS]
                    cause = f"{name} is {invalid_text!r}, not a plain number"
                    raise self.make_error(invalid_rows[LINE_COLUMN][0], cause)
            columns.append(values.fill_null(np.nan))
        return pl.DataFrame(columns)

    def _read_strict_batches(
        self, text_columns: Sequence[str], numeric_columns: Sequence[str]
    ) -> Iterator[pl.DataFrame | None]:
        """Parse `text_columns` and `numeric_columns` with Polars, yielding None at an irregularity.

        This is ten times as fast as `_read_text_batches`, but cannot report a line or a cause.
        """
        names = [name or f"#{index}" for index, name in enumerate(self.columns)]
        selected_names = [*text_columns, *numeric_columns]
        schema = {name: pl.Float64 if name in numeric_columns else pl.String for name in names}
        try:
            with self.path.open("rb") as file:
                scan = pl.scan_csv(
                    file,
                    has_header=False,
                    separator=self.separator,
                    skip_lines=self.header_line,
                    schema=schema,
                )
                for frame in scan.collect_batches(chunk_size=_BATCH_SIZE_ROWS):
                    required_names = [*selected_names, names[-1]]
                    has_nulls = any(frame[name].has_nulls() for name in required_names)
                    yield None if has_nulls else frame[selected_names]
        except pl.exceptions.PolarsError:
            yield None

    def _read_text_batches(self, names: Sequence[str], start_row: int) -> Iterator[pl.DataFrame]:
        """Yield the columns `names` as strings, from the data row at index `start_row`."""
        column_indices = [self.columns.index(name) for name in names]
        rows = islice(self._read_rows(), start_row, None)
        schema = {**dict.fromkeys(names, pl.String), LINE_COLUMN: pl.Int64}
        while True:
            batch = list(islice(rows, _BATCH_SIZE_ROWS))
            columns = [[fields[index] for _, fields in batch] for index in column_indices]
            line_numbers = [line_number for line_number, _ in batch]
            yield pl.DataFrame([*columns, line_numbers], schema, orient="col")
            if len(batch) < _BATCH_SIZE_ROWS:
                return

    def _read_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the fields of each data row."""
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            lines = islice(file, self.header_line - 1, None)
            reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
            try:
                header = next(reader)
                for fields in reader:
                    line_number = self.header_line + reader.line_num - 1
                    # The first field almost always decides, which avoids the join.
                    is_empty = not fields or not (
                        fields[0].strip(_PADDING_CHARACTERS)
                        or "".join(fields).strip(_PADDING_CHARACTERS)
                    )
                    if is_empty or fields == header:
                        continue
                    if len(fields) != len(self.columns):
                        raise self._make_field_count_error(line_number, len(fields))
                    yield line_number, fields
            except UnicodeDecodeError as error:
                raise FileError(self.path, _NOT_UTF8_MESSAGE) from error
            except csv.Error as error:
                raise self.make_error(self.header_line + reader.line_num - 1, str(error)) from error

    def _make_field_count_error(self, line_number: int, field_count: int) -> FileError:
        if field_count < len(self.columns):
            hint = "Is the line truncated?"
        else:
            hint = "Does an unquoted field contain the separator?"
        cause = f"expected {len(self.columns)} fields, found {field_count}. {hint}"
        return self.make_error(line_number, cause)


def _read_first_lines(path: Path) -> list[str]:
    """Return the lines of `path` in which the header may be."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = iter(lambda: file.readline(_MAX_LINE_CHARACTERS), "")
            return list(islice(lines, _MAX_HEADER_LINE_NUMBER))
    except UnicodeDecodeError as error:
        raise FileError(path, _NOT_UTF8_MESSAGE) from error
