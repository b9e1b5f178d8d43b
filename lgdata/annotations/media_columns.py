"""The columns that say what a label is for: an image, or a video with a frame or a time."""

import posixpath
import re
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import polars as pl

from lgdata.annotations.headers import find_column
from lgdata.annotations.sample_ids import format_sample_id
from lgdata.annotations.thousands import find_ambiguous_number
from lgdata.io.csv_reader import LINE_COLUMN, CsvReader
from lgdata.io.video_reader import VIDEO_SUFFIXES

_IMAGE_COLUMN_ALIASES = [
    *("image", "image_path", "image_name", "image_file", "img", "img_path"),
    *("file", "filename", "file_name", "file_path", "filepath", "path", "picture", "photo"),
]
_VIDEO_COLUMN_ALIASES = ["video", "video_path", "video_name", "video_file", "video_filename"]
PATH_COLUMN_ALIASES = [*_IMAGE_COLUMN_ALIASES, *_VIDEO_COLUMN_ALIASES]
_FRAME_COLUMN_PATTERN = r"frame(_?(index|idx|id|no|nr|num|number))?"
_TIME_COLUMN_PATTERN = r"time((_in)?_(s|secs?|seconds))?|seconds"
# A GIF is also an image format, so it is a video only in a video column.
_VIDEO_ONLY_SUFFIXES = tuple(suffix for suffix in VIDEO_SUFFIXES if suffix != ".gif")
# pandas writes 12.0 in a column with gaps. In 12.000, the separator may be a thousands separator.
_FRAME_PATTERN = r"^[0-9]{1,9}([.,]00?)?$"


class MediaRows(NamedTuple):
    """What each row of a file names. A video has a frame or a time, and an image has neither."""

    ids: list[str]
    paths: list[str]  # Relative to the file's directory, with forward slashes.
    frames: list[int | None]
    times: list[float | None]  # Seconds.
    has_video: bool
    used_columns: list[str]


@dataclass(frozen=True)
class MediaColumns:
    reader: CsvReader
    image_column: str | None
    video_column: str | None

    @classmethod
    def from_header(cls, reader: CsvReader) -> MediaColumns:
        """Return the columns of `reader`, which must have one of `PATH_COLUMN_ALIASES`."""
        return cls(
            reader,
            next((name for name in _IMAGE_COLUMN_ALIASES if name in reader.columns), None),
            next((name for name in _VIDEO_COLUMN_ALIASES if name in reader.columns), None),
        )

    @property
    def column_names(self) -> list[str]:
        """The columns that `parse_rows` needs as text."""
        pattern = f"{_FRAME_COLUMN_PATTERN}|{_TIME_COLUMN_PATTERN}"
        position_columns = [name for name in self.reader.columns if re.fullmatch(pattern, name)]
        return [*filter(None, [self.image_column, self.video_column]), *position_columns]

    def parse_rows(self, table: pl.DataFrame) -> MediaRows:
        """Return what the rows of `table` name, which must all differ.

        A row that names an image is that image, even if it also names the video that it is from.
        """
        empty_fields = pl.repeat("", len(table), eager=True)
        images = table[self.image_column] if self.image_column else empty_fields
        videos = table[self.video_column] if self.video_column else empty_fields
        uses_video_column = (images == "") & (videos != "")
        fields = videos.zip_with(uses_video_column, images)
        paths = list(map(self._parse_path, table[LINE_COLUMN], fields, strict=True))
        has_video_suffix = pl.Series(path.lower().endswith(_VIDEO_ONLY_SUFFIXES) for path in paths)
        is_video = uses_video_column | has_video_suffix
        used_columns = [self.image_column, self.video_column if uses_video_column.any() else None]
        frames: list[int | None] = [None] * len(table)
        times: list[float | None] = [None] * len(table)
        if is_video.any():
            paths = list(map(sys.intern, paths))  # Many rows name each video.
            frame_column = find_column(self.reader, _FRAME_COLUMN_PATTERN, "frame")
            time_column = find_column(self.reader, _TIME_COLUMN_PATTERN, "time")
            lacks_frame = is_video
            if frame_column:
                frame_values = self._parse_frames(table, frame_column, is_video)
                frames = frame_values.to_list()
                lacks_frame = is_video & frame_values.is_null()
                used_columns.append(frame_column)
            if lacks_frame.any():
                times = self._parse_times(table, time_column, lacks_frame).to_list()
                used_columns.append(time_column)
        ids = list(map(format_sample_id, paths, frames, times, strict=True))
        self._check_unique_ids(table, ids)
        return MediaRows(
            ids, paths, frames, times, is_video.any(), list(filter(None, used_columns))
        )

    @cached_property
    def _root(self) -> Path:
        return self.reader.path.parent.resolve()

    def _parse_path(self, line_number: int, text: str) -> str:
        """Return the field `text` as a path relative to the file's directory."""
        path = posixpath.normpath(text.replace("\\", "/"))
        if path[0] == "/" or path[1:2] == ":":
            is_inside_root = Path(path).is_absolute() and Path(path).is_relative_to(self._root)
            path = Path(path).relative_to(self._root).as_posix() if is_inside_root else ".."
        if path == "." or "\0" in path:
            field_name = "image" if self.image_column else "video"
            cause = f"the {field_name} field is empty or unreadable"
            raise self.reader.make_error(line_number, cause)
        if path.partition("/")[0] == "..":
            example = PureWindowsPath(text).name
            cause = f"{text} is outside {self._root}. Give a path inside it, such as {example}"
            raise self.reader.make_error(line_number, cause)
        return path

    def _parse_numbers(self, table: pl.DataFrame, column: str, mask: pl.Series) -> pl.Series:
        """Return `column` as floats, with null where it is empty or `mask` is False."""
        masked_fields = pl.when(mask).then(pl.col(column)).otherwise(pl.lit("")).alias(column)
        fields = table.select(LINE_COLUMN, masked_fields)
        return self.reader.parse_numeric_columns(fields, [column])[column].fill_nan(None)

    def _parse_frames(self, table: pl.DataFrame, column: str, mask: pl.Series) -> pl.Series:
        """Return the frame indices in `column`, with null where it is empty or `mask` is False."""
        frames = self._parse_numbers(table, column, mask)
        is_invalid = frames.is_not_null() & ~table[column].str.contains(_FRAME_PATTERN)
        if is_invalid.any():
            line_number, text = table.select(LINE_COLUMN, column).filter(is_invalid).row(0)
            cause = f"{column} is {text}. Expected an integer from 0, with no thousands separator."
            raise self.reader.make_error(line_number, cause)
        return frames.cast(pl.Int64)

    def _parse_times(self, table: pl.DataFrame, column: str | None, mask: pl.Series) -> pl.Series:
        """Return the seconds in `column`, which every row of `mask` must have, or else null."""
        if column:
            times = self._parse_numbers(table, column, mask)
            ambiguous_number = find_ambiguous_number(self.reader, table.filter(mask), column)
            if ambiguous_number:
                line_number, text = ambiguous_number
                raise self.reader.make_error(
                    line_number,
                    f"{column} is {text}. Write it with no thousands separator or, if it is a "
                    f"decimal number, as {text}0.",
                )
            mask &= ~(times.is_finite() & (times >= 0)).fill_null(False)
            if not mask.any():
                return times.abs()  # The id must not depend on the sign of 0.
        raise self.reader.make_error(
            table[LINE_COLUMN].filter(mask)[0],
            "the label of a video needs a frame (counted from 0) or a time (seconds from the "
            "start of the video), in a column of that name",
        )

    def _check_unique_ids(self, table: pl.DataFrame, ids: list[str]) -> None:
        if len(set(ids)) == len(ids):  # This needs half the memory of finding the lines.
            return
        line_number_by_id: dict[str, int] = {}
        for line_number, sample_id in zip(table[LINE_COLUMN], ids, strict=True):
            first_line_number = line_number_by_id.setdefault(sample_id, line_number)
            if first_line_number != line_number:
                cause = f"{sample_id} is already on line {first_line_number}"
                if sample_id.lower().endswith(".gif"):
                    cause += ". To label the frames of a GIF, put it in a column named video."
                raise self.reader.make_error(line_number, cause)
