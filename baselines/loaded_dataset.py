"""A dataset as one Arrow table, and the conversion of its rows to feature arrays."""

import logging
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgdata.baselines.feature_table import FeatureTable, LazyImageArray
from lgdata.baselines.missing_points import POINT_COLUMNS, find_missing_values, find_required_points
from lgdata.baselines.models.column_features import ColumnFeatures
from lgdata.baselines.models.features import Features
from lgdata.baselines.records import DatasetProvenance
from lgdata.baselines.table_digest import compute_table_digest
from lgdata.dataset.arrays import to_numpy
from lgdata.dataset.config_names import format_excluded_config
from lgdata.dataset.manifest import (
    FINGERPRINTS_FILE,
    Manifest,
)
from lgdata.dataset.schema import COLUMNS
from lgdata.errors import Argument, LgdataError, Message
from lgdata.hub.client import load_dataset
from lgdata.hub.location import Location
from lgdata.recipes import PAPER
from lgdata.splits import SPLIT_ALIASES

log = logging.getLogger(__name__)

UNKNOWN_SUBJECT = "unknown"
_BATCH_ROWS = 8192  # Small enough to stay in the CPU cache.
_BATCH_ROWS_WITH_MESH = 1024
_MAX_LISTED_POINTS = 20
_MISSING_COLUMN_HINTS: dict[str, Message] = {
    "mesh": " This model needs a dataset from `lgdata build --mesh`.",
    "image": t" This model takes images: write them with `lgdata crops`, and pass them as "
    t"{Argument('crops')}.",
}


@dataclass(frozen=True)
class LoadedDataset:
    """All splits of one config of a dataset. A mask has one boolean for each row of `table`."""

    label: str  # The path or Hub id, as the user passed it.
    location: Location | None  # None for an in-memory table.
    table: pa.Table = field(repr=False)  # The concatenated splits.
    splits: dict[str, slice]
    manifest: Manifest | None  # The record of the loaded config.
    crop_size: int | None = None  # Pixels, if this is the output of `lgdata crops`.
    config_name: str | None = None  # The loaded config, if the dataset has several.
    name: str | None = None  # Its key, if the user passed a mapping of named datasets.

    @property
    def display_name(self) -> str:
        return self.name or self.provenance.name

    @property
    def is_in_memory(self) -> bool:
        return self.location is None

    @property
    def has_splits(self) -> bool:
        """False for a single in-memory table, whose only split is "all"."""
        return list(self.splits) != ["all"]

    @property
    def is_whole_source(self) -> bool:
        """Whether the splits have exactly the rows that `manifest` counts."""
        return self.manifest is not None

    @cached_property
    def provenance(self) -> DatasetProvenance:
        manifest = self.manifest
        if manifest is None:
            assert self.location
            name = Path(self.location.path).resolve().name
            digest = compute_table_digest(self.table, self.splits)
            return DatasetProvenance(name, digest, PAPER, {}, "unknown")
        return DatasetProvenance(
            manifest.source.name,
            manifest.digest,
            manifest.settings.recipe,
            manifest.settings.options,
            manifest.source.licence.name,
            manifest.source.licence,
        )

    @cached_property
    def ids(self) -> pa.ChunkedArray:
        if self.has_column("id"):
            return self.table["id"].cast(pa.string())
        ids = [
            f"{split}/{index}"
            for split, span in self.splits.items()
            for index in range(span.stop - span.start)
        ]
        return pa.chunked_array([ids], pa.string())

    @cached_property
    def subjects(self) -> pa.ChunkedArray:
        if self.has_column("subject"):
            column = self.table["subject"]
        else:
            column = pa.chunked_array([pa.nulls(len(self.table))])
        return column.cast(pa.string()).fill_null(UNKNOWN_SUBJECT)

    @property
    def subject_group_separator(self) -> str:
        return self.manifest.subject_group_separator if self.manifest else ""

    @property
    def has_subject_groups(self) -> bool:
        """Whether a subject is only a track, so that one individual may be several subjects."""
        return bool(self.subject_group_separator)

    @property
    def may_share_subjects(self) -> bool:
        """Whether the source's splits may have a subject group in common by design."""
        return self.has_subject_groups or bool(self.manifest and self.manifest.source.user_splits)

    @cached_property
    def subject_groups(self) -> pa.ChunkedArray:
        """Each row's unit for intervals and hold-outs: its subject, or the group of its track."""
        separator = self.subject_group_separator
        if not separator:
            return self.subjects
        return pc.list_element(pc.split_pattern(self.subjects, separator, max_splits=1), 0)

    def has_column(self, name: str) -> bool:
        return name in self.table.column_names

    def load_excluded_samples(self) -> pa.Table | None:
        """Return the excluded samples with a `split` column, or None if none is recorded."""
        if self.crop_size or not (self.manifest and self.manifest.retention.overall.excluded):
            return None
        assert self.location
        config_name = format_excluded_config(self.manifest.hub_config_name)
        splits = load_dataset(self.location.path, self.location.revision, config_name)
        names = [pa.repeat(str(name), len(rows)) for name, rows in splits.items()]
        table = concatenate_splits(splits)
        return table.append_column("split", pa.chunked_array(names))

    def fetch_fingerprints(self) -> Path | None:
        """Return the path of the fingerprints of these rows, or None if there are none."""
        path_prefix = self.manifest.path_prefix if self.manifest and not self.crop_size else ""
        assert self.location
        return self.location.fetch_file(path_prefix + FINGERPRINTS_FILE)

    def get_retention_rate(self, split: str) -> float | None:
        """Return the kept fraction of the samples in `split`, or None if it is unknown."""
        if self.manifest is None or not self.manifest.retention.known:
            return None
        retention = self.manifest.retention
        return retention.splits.get(split, retention.overall).retention_rate

    def resolve_split_name(self, split: str) -> str:
        """Return the stored name of `split`, which may be an alias such as "val", or "all"."""
        name = split if split in self.splits else SPLIT_ALIASES.get(split.lower(), split.lower())
        if name != "all" and name not in self.splits:
            raise LgdataError(
                f"{self.label} has no split {split!r}. It has: {', '.join(self.splits)}."
            )
        return name

    def get_split_mask(self, split: str) -> np.ndarray:
        """Return a mask of the rows in `split`, which may be "all"."""
        mask = np.zeros(len(self.table), bool)
        mask[self.splits.get(self.resolve_split_name(split), slice(None))] = True
        return mask

    def get_source_split_mask(self, split: str) -> np.ndarray:
        """Return a mask of the rows that may have been in `split` when the dataset was built."""
        mask = np.zeros(len(self.table), bool)
        mask[self.splits.get(split, slice(0))] = True
        return mask

    def extract_features(
        self, split_or_mask: str | np.ndarray, features: Features, image_size: int | None = None
    ) -> FeatureTable:
        """Compute `features` for the rows in `split_or_mask` that have finite landmarks and gaze.

        `image_size` is in pixels, for a model that takes images. The default is the crop size.
        """
        if isinstance(split_or_mask, str):
            label = f"{self.label} ({split_or_mask})"
            mask = self.get_split_mask(split_or_mask)
        else:
            label = self.label
            mask = split_or_mask
        column_names = [
            name
            for name in features.columns
            if name not in features.optional_columns or self.has_column(name)
        ]
        self.check_columns([*column_names, "gaze"])
        is_complete = mask.copy()
        for name in [*features.finite_columns, "gaze"]:
            if self.table[name].null_count:
                is_complete &= self.table[name].is_valid().to_numpy()
        if is_complete.any():
            rows, is_valid = self._build_table(is_complete, column_names, features, image_size)
        if not is_complete.any() or not is_valid.any():
            raise LgdataError(f"{label} has no row with landmarks and gaze.")
        dropped_count = int(mask.sum() - is_valid.sum())
        if dropped_count:
            log.warning("Skipping %d rows of %s with NaN or empty values.", dropped_count, label)
        return rows.filter_rows(is_valid)

    def extract_labels(self, split_or_mask: str | np.ndarray) -> FeatureTable:
        """Return the rows that a model could be scored on, with no features."""
        columns = ("landmarks",) if self.has_column("landmarks") else ("gaze",)
        features = Features(lambda values: np.empty((len(values[columns[0]]), 0)), {}, {}, columns)
        return self.extract_features(split_or_mask, features)

    def check_columns(self, names: list[str]) -> None:
        """Raise unless each column in `names` exists. A list must have the schema's length."""
        for name in names:
            if not self.has_column(name):
                listed_names = f" It has: {', '.join(self.table.column_names)}."
                hint = _MISSING_COLUMN_HINTS.get(name, listed_names)
                raise LgdataError(t"{self.label} has no column {name!r}.{hint}")
            if name not in COLUMNS or not pa.types.is_fixed_size_list(COLUMNS[name].type):
                continue
            list_size = COLUMNS[name].type.list_size
            if not _is_float_list_column(self.table[name], list_size):
                raise LgdataError(
                    f"The column {name!r} of {self.label} should be lists of {list_size} floats."
                )

    def _find_missing_values(self, features: Features) -> dict[str, np.ndarray]:
        """Return `find_missing_values` by point column, or raise if `features` need one."""
        missing_values = {
            name: find_missing_values(self.table[name])
            for name in features.finite_columns
            if name in POINT_COLUMNS
        }
        # Plain columns reach the model as they are, and it decides what a NaN means.
        is_computed = not isinstance(features, ColumnFeatures)
        required_points = find_required_points(features, missing_values) if is_computed else []
        if required_points:
            listed_points = ", ".join(map(str, required_points[:_MAX_LISTED_POINTS]))
            if len(required_points) > _MAX_LISTED_POINTS:
                listed_points += f" and {len(required_points) - _MAX_LISTED_POINTS} more"
            raise LgdataError(
                t"This model needs the mesh points {listed_points}, which are null in every row of "
                t"{self.label}: its detector lacks them. Train on the other points with "
                t"{Argument('points')}, or build with the refined recipe, which adds the irises "
                t"and eyelids."
            )
        return missing_values

    def _build_table(
        self, mask: np.ndarray, column_names: list[str], features: Features, image_size: int | None
    ) -> tuple[FeatureTable, np.ndarray]:
        """Return the rows in `mask`, and whether each has finite inputs and a non-zero gaze."""
        row_indices = np.flatnonzero(mask)
        gaze = to_numpy(self.table["gaze"].filter(mask)).astype("f4")
        squared_lengths = np.einsum("ij,ij->i", gaze, gaze)
        is_valid = (squared_lengths > 0) & np.isfinite(squared_lengths)
        values: LazyImageArray | np.ndarray
        if features.is_image_input:
            encoded_images = pc.struct_field(self.table["image"], "bytes")
            values = LazyImageArray(encoded_images, row_indices, image_size or self.crop_size or 0)
        else:
            missing_values = self._find_missing_values(features)
            inputs = self.table.select(column_names)
            values, is_finite = _compute_features(inputs, mask, features, missing_values)
            is_valid &= is_finite
        rows = FeatureTable(
            row_indices,
            self.ids.filter(mask),
            self.subjects.filter(mask),
            values,
            gaze,
            self.subject_groups.filter(mask),
        )
        return rows, is_valid


def _compute_features(
    table: pa.Table, mask: np.ndarray, features: Features, missing_values: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, k) `features` for the rows of `table` in `mask`, and which have finite inputs.

    The elements in `missing_values`, a mask by column name, need not be finite.
    """
    row_indices = np.flatnonzero(mask)
    values = np.empty((len(row_indices), features.width), "f4")
    is_finite = np.ones(len(row_indices), bool)
    output_start = 0
    batch_rows = _BATCH_ROWS_WITH_MESH if "mesh" in table.column_names else _BATCH_ROWS
    for start in range(row_indices[0], row_indices[-1] + 1, batch_rows):
        batch = table.slice(start, batch_rows)
        batch_mask = mask[start : start + batch_rows]
        if not batch_mask.any():
            continue
        if not batch_mask.all():
            batch = batch.filter(batch_mask)
        output_span = slice(output_start, output_start + len(batch))
        columns = {name: to_numpy(batch[name]) for name in table.column_names}
        values[output_span] = features.of(columns)
        for name in features.finite_columns:
            inputs = np.asarray(columns[name], "f4").reshape(len(batch), -1)
            if name in missing_values and missing_values[name].any():
                inputs = inputs[:, ~missing_values[name]]
            is_finite[output_span] &= np.isfinite(np.einsum("ij->i", inputs))
        output_start = output_span.stop
    return values, is_finite


def _is_float_list_column(column: pa.ChunkedArray, list_size: int) -> bool:
    """Return True if each non-null value of `column` is a flat list of `list_size` floats."""
    if not (hasattr(column.type, "value_type") and pa.types.is_floating(column.type.value_type)):
        return False
    return set(pc.list_value_length(column).unique().to_pylist()) <= {list_size, None}


def concatenate_splits(splits: Any) -> pa.Table:
    tables = [split.with_format("arrow")[:] for split in splits.values()]
    return pa.concat_tables(tables, promote_options="permissive")
