"""A table of landmarks by sample id, from a tool in any language, as a detector.

The table is converted to a binary file of fixed-size rows, which every worker reads by offset.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from lgdata.detect.custom_backend import MIN_FACE_SIZE_PX, CustomBackend, check_mesh_indices
from lgdata.detect.interface import Backend, DetectionInput
from lgdata.errors import FileError
from lgdata.identity import compute_cache_key
from lgdata.io.csv_reader import CsvReader, normalize_column_name
from lgdata.io.files import check_file_size, compute_file_checksum, write_atomically
from lgdata.io.text import sanitize_text
from lgdata.recipes import DetectorRecord, Recipe

MAX_FILE_BYTES = 32 << 30
MAX_ROW_COUNT = 20_000_000
_BATCH_SIZE_ROWS = 8_192
_POINT_COLUMN_PATTERN = re.compile(r"(\d+)_([xyz])")
_ESCAPED_FORMULA_PATTERN = r"^'([=+\-@])"  # As `lgdata samples` writes such an id.
_PARQUET_MAGIC = b"PAR1"
_VALUE_DTYPE = np.dtype("<f4")


@dataclass(frozen=True)
class LandmarksFile:
    """A `BackendProvider` for the table at `path`. `write_index` must precede `open_backend`."""

    path: Path
    record: DetectorRecord
    checksum: str
    point_columns: tuple[str, ...]  # x, y and any z of each of `record.indices`.
    has_score: bool
    index_directory: Path

    @classmethod
    def from_path(cls, path: Path, tool_name: str | None, work_directory: Path) -> LandmarksFile:
        """Read the header of `path`. Without a `tool_name`, its contents identify the detector."""
        if not path.is_file():
            raise FileError(path, "is not a file. Expected a CSV or Parquet file of landmarks.")
        check_file_size(path, path.stat().st_size, MAX_FILE_BYTES)
        names = list(_read_column_names(path))
        matches = [match for name in names if (match := _POINT_COLUMN_PATTERN.fullmatch(name))]
        if "id" not in names or not matches:
            raise FileError(path, "needs the column id, and columns such as 33_x and 33_y")
        indices = check_mesh_indices(str(path), sorted({int(match[1]) for match in matches}))
        axes = "xyz" if any(match[2] == "z" for match in matches) else "xy"
        point_columns = tuple(f"{index}_{axis}" for index in indices for axis in axes)
        for name in point_columns:
            if name not in names:
                raise FileError(path, f"lacks the column {name}")
        checksum = compute_file_checksum(path)
        key = compute_cache_key(tool_name, indices) if tool_name else checksum
        record = DetectorRecord(sanitize_text(tool_name or path.stem), key, indices, is_file=True)
        index_directory = work_directory / f"landmarks-{checksum}"
        return cls(path, record, checksum, point_columns, "score" in names, index_directory)

    def write_index(self, source_ids: Iterable[str] | None) -> None:
        """Validate the rows, also against all `source_ids` if those are known, and index them."""
        self.index_directory.mkdir(parents=True, exist_ok=True)
        hash_batches = [np.empty(0, np.uint64)]
        row_count = 0
        with write_atomically(self.index_directory / "rows") as path, path.open("wb") as file:
            for ids, values in self._read_batches():
                row_count += len(ids)
                if row_count > MAX_ROW_COUNT:
                    raise FileError(self.path, f"has over the limit of {MAX_ROW_COUNT:,} rows")
                self._check_points(ids, values[:, :-1])
                hash_batches.append(_hash_ids(ids))
                file.write(values.tobytes())
            hashes = np.concatenate(hash_batches)
            order = np.argsort(hashes)
            sorted_hashes = hashes[order]
            is_duplicate = sorted_hashes[1:] == sorted_hashes[:-1]
            self._reject_ids(sorted_hashes[1:][is_duplicate], "ids are duplicates")
            if source_ids is not None:
                batches = batched(source_ids, _BATCH_SIZE_ROWS, strict=False)
                source_hashes = np.concatenate([hash_batches[0], *map(_hash_ids, batches)])
                self._reject_ids(
                    np.setdiff1d(hashes, source_hashes),
                    "ids are not in the source, whose ids `lgdata samples` lists",
                )
        with write_atomically(self.index_directory / "ids") as path, path.open("wb") as file:
            np.save(file, np.stack([sorted_hashes, order.astype(np.uint64)]))

    def open_backend(self, recipe: Recipe) -> Backend:
        id_index = np.load(self.index_directory / "ids", mmap_mode="r")
        find_faces = partial(self._find_faces, id_index)
        return CustomBackend(recipe, self.record.indices, find_faces, needs_pixels=False)

    def _find_faces(
        self, id_index: np.ndarray, detection_input: DetectionInput
    ) -> list[tuple[np.ndarray, float | None]]:
        """Look up a sample in the (2, n) `id_index`: sorted id hashes, and their row indices."""
        hashes, row_indices = id_index
        (id_hash,) = _hash_ids([detection_input.sample_id])
        position = np.searchsorted(hashes, id_hash)
        if position == len(hashes) or hashes[position] != id_hash:
            return []
        value_count = len(self.point_columns) + 1
        offset = int(row_indices[position]) * value_count * _VALUE_DTYPE.itemsize
        values = np.fromfile(self.index_directory / "rows", _VALUE_DTYPE, value_count, "", offset)
        if np.isnan(values[0]):
            return []
        score = None if np.isnan(values[-1]) else float(values[-1])
        return [(values[:-1].reshape(len(self.record.indices), -1), score)]

    def _read_batches(self) -> Iterator[tuple[list[str], np.ndarray]]:
        """Yield n ids and their (n, len(point_columns) + 1) values, which end with the score."""
        names = [*self.point_columns, "score"] if self.has_score else list(self.point_columns)
        if _is_parquet(self.path):
            frames = _read_parquet_batches(self.path, names)
        else:
            reader = CsvReader.from_path(self.path, ["id"], MAX_FILE_BYTES)
            frames = reader.read_batches(["id"], names)
        for frame in frames:
            values = np.full((len(frame), len(self.point_columns) + 1), np.nan, _VALUE_DTYPE)
            values[:, : len(names)] = frame.select(pl.col(names).cast(pl.Float32)).to_numpy()
            ids = frame["id"].fill_null("").str.replace(_ESCAPED_FORMULA_PATTERN, "$1")
            yield ids.to_list(), values

    def _check_points(self, ids: list[str], values: np.ndarray) -> None:
        """Raise `FileError` unless each row of `values` is a face in pixels, or is all NaN."""
        is_invalid = ~np.isfinite(values) & ~np.isnan(values).all(axis=1, keepdims=True)
        if is_invalid.any():
            row, column = np.argwhere(is_invalid)[0]
            raise FileError(
                self.path,
                f"{self.point_columns[column]} of {ids[row]!r} is empty or not finite. A row needs "
                "all of its coordinates, or none if it has no face.",
            )
        point_count = len(self.record.indices)
        points = values.reshape(len(values), point_count, len(self.point_columns) // point_count)
        is_tiny = np.ptp(points[..., :2], axis=1).max(axis=1) < MIN_FACE_SIZE_PX
        if is_tiny.any():
            raise FileError(
                self.path,
                f"the face of {ids[is_tiny.argmax()]!r} spans under {MIN_FACE_SIZE_PX} px. "
                "Expected pixels: multiply coordinates from 0 to 1 by the image's width and "
                "height, and leave them empty if there is no face.",
            )

    def _reject_ids(self, id_hashes: np.ndarray, problem: str) -> None:
        """Raise `FileError` with an example if there are any `id_hashes`."""
        if not len(id_hashes):
            return
        for ids, _ in self._read_batches():
            for row in np.flatnonzero(np.isin(_hash_ids(ids), id_hashes)):
                raise FileError(self.path, f"{len(id_hashes):,} {problem}, such as {ids[row]!r}")


def _hash_ids(ids: Iterable[str]) -> np.ndarray:
    encoded_ids = (sample_id.encode(errors="surrogateescape") for sample_id in ids)
    return np.fromiter(map(xxhash.xxh3_64_intdigest, encoded_ids), np.uint64)


def _is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC


def _read_column_names(path: Path) -> dict[str, str]:
    """Return the name under which `path` yields each column, by its normalized name."""
    if not _is_parquet(path):
        return {name: name for name in CsvReader.from_path(path, ["id"], MAX_FILE_BYTES).columns}
    try:
        return {normalize_column_name(name): name for name in pq.read_schema(path).names}
    except (pa.ArrowException, OSError) as error:
        raise FileError(path, f"is not a valid Parquet file: {error}") from error


def _read_parquet_batches(path: Path, numeric_names: list[str]) -> Iterator[pl.DataFrame]:
    schema = pa.schema({"id": pa.string()} | dict.fromkeys(numeric_names, pa.float64()))
    stored_name_by_name = _read_column_names(path)
    stored_names = [stored_name_by_name[name] for name in schema.names]
    try:
        with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
            for batch in file.iter_batches(_BATCH_SIZE_ROWS, columns=stored_names):
                yield pl.DataFrame(batch.rename_columns(schema.names).cast(schema))
    except (pa.ArrowException, OSError) as error:
        raise FileError(path, f"cannot be read as ids and numbers: {error}") from error
