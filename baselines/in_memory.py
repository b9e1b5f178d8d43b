"""An in-memory table as a dataset: its splits, and what is known of its provenance."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgdata.baselines.loaded_dataset import LoadedDataset
from lgdata.baselines.records import DatasetProvenance
from lgdata.baselines.table_digest import compute_table_digest
from lgdata.dataset.arrays import to_numpy
from lgdata.dataset.conversion import convert_table, is_hf_dataset, is_table
from lgdata.dataset.description import read_described_manifest
from lgdata.dataset.manifest import Manifest
from lgdata.dataset.retention import RetentionCounts
from lgdata.errors import Argument, LgdataError, format_list
from lgdata.licences import Licence
from lgdata.recipes import UNKNOWN_RECIPE, Recipe
from lgdata.splits import SPLIT_ALIASES, SPLITS

log = logging.getLogger(__name__)

#: Starts the digest of an in-memory table, which is over its values and not over files.
DIGEST_PREFIX = "table:"
_UNKNOWN_LICENSE = Licence("unknown", "The rows were an in-memory table of unknown origin.")
_DEFAULT_NAME = "table"
_SPLIT_COLUMN = "split"
_GAZE360_SUBJECT_PATTERN = r"^rec_\d{3}/\d{6}$"  # A recording and a track.
_MAX_LISTED_IDS = 5
_COMPARED_ROW_COUNT = 1000  # Whose landmarks are compared with those of the origin.


@dataclass(frozen=True, kw_only=True, repr=False)
class InMemoryDataset(LoadedDataset):
    """The result of `open_table`. `manifest` describes the dataset that the rows come from."""

    source_name: str
    recipe: Recipe
    origin: LoadedDataset | None  # The stored dataset, if the user named it.
    #: By stored split, a mask of the rows that come from it. A row in no mask may come from any.
    source_split_masks: dict[str, np.ndarray]
    #: The (n,) index of each row in the user's table, if a `split` column has reordered the rows.
    input_indices: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"{self.label}: {len(self.table):,} rows, {self.recipe} recipe"

    @cached_property
    def is_whole_source(self) -> bool:
        counts = self._count_whole_splits(self.get_split_mask("all"))
        if not (counts and self.manifest and counts.kept == self.manifest.retention.overall.kept):
            return False
        return all(
            name in self.splits and np.array_equal(mask, self.get_split_mask(name))
            for name, mask in self.source_split_masks.items()
        )

    @cached_property
    def provenance(self) -> DatasetProvenance:
        digest = DIGEST_PREFIX + compute_table_digest(self.table, self.splits)
        options = self.manifest.settings.options if self.manifest else {}
        terms = self.manifest.source.licence if self.manifest else _UNKNOWN_LICENSE
        return DatasetProvenance(self.source_name, digest, self.recipe, options, terms.name, terms)

    @cached_property
    def subject_group_separator(self) -> str:
        if self.manifest:
            return self.manifest.subject_group_separator
        is_track = pc.match_substring_regex(self.subjects.unique(), _GAZE360_SUBJECT_PATTERN)
        return "/" if pc.all(is_track).as_py() else ""

    def load_excluded_samples(self) -> pa.Table | None:
        return self.origin.load_excluded_samples() if self.origin and self.is_whole_source else None

    def fetch_fingerprints(self) -> Path | None:
        return self.origin.fetch_fingerprints() if self.origin else None

    def get_retention_rate(self, split: str) -> float | None:
        """Return the retention of `split` if it consists of whole stored splits, or else None."""
        if not (self.manifest and self.manifest.retention.known):
            return None
        counts = self._count_whole_splits(self.get_split_mask(split))
        return counts.retention_rate if counts else None

    def _count_whole_splits(self, mask: np.ndarray) -> RetentionCounts | None:
        """Return the counts of the stored splits whose rows are exactly `mask`, or None."""
        if not (self.manifest and self.has_column("id")):
            return None
        total = RetentionCounts()
        for name, source_mask in self.source_split_masks.items():
            row_count = int((mask & source_mask).sum())
            if row_count:
                counts = self.manifest.retention.splits.get(name, RetentionCounts())
                if row_count != counts.kept:
                    return None
                total += counts
        ids = self.ids if mask.all() else self.ids.filter(mask)
        return total if total.kept == len(ids) == pc.count_distinct(ids).as_py() else None

    def resolve_split_name(self, split: str) -> str:
        if self.has_splits or split.lower() == "all":
            return super().resolve_split_name(split)
        source_mask = self.source_split_masks.get(SPLIT_ALIASES.get(split.lower(), split))
        if source_mask is not None and source_mask.all():
            return "all"
        raise LgdataError(
            f"{self.label} is a single table, so it has no split {split!r}. Pass only the rows "
            "to use, or a dict with a table for each split."
        )

    def get_split_mask(self, split: str) -> np.ndarray:
        """Return a mask of the rows in `split`. A single table is its own training split."""
        is_whole_table = split == "train" and not self.has_splits
        return super().get_split_mask("all" if is_whole_table else split)

    def get_source_split_mask(self, split: str) -> np.ndarray:
        mask = np.ones(len(self.table), bool)
        for name, source_mask in self.source_split_masks.items():
            if name != split:
                mask &= ~source_mask
        return mask


def has_unknown_origin(provenance: DatasetProvenance) -> bool:
    """Return True if `provenance` is that of an in-memory table that records no source."""
    return provenance.terms == _UNKNOWN_LICENSE


def warn_if_recipe_unknown(datasets: Sequence[LoadedDataset]) -> None:
    """Warn, before the time is spent, if a run on `datasets` could not predict on images."""
    for dataset in datasets:
        if dataset.provenance.recipe == UNKNOWN_RECIPE:
            log.warning(
                "No recipe or license is recorded in %s, so the run can predict on tables but not "
                "on images, and cannot be published. For both, train on "
                "`lgdata.open_table(table, origin)`, where `origin` is the stored dataset.",
                dataset.label,
            )


def is_column_mapping(mapping: Mapping[Any, Any]) -> bool:
    """Return True if the values of `mapping` are columns, and not datasets or tables."""
    dataset_types = (Path, str, Mapping, LoadedDataset)
    return not any(isinstance(item, dataset_types) or is_table(item) for item in mapping.values())


def is_split_mapping(mapping: Mapping[Any, Any]) -> bool:
    """Return True if `mapping` is a `DatasetDict`, or has a table under the name of each split."""
    if hasattr(mapping, "with_format"):
        return True
    return any(str(name).lower() in SPLIT_ALIASES for name in mapping) and all(
        is_table(item) or (isinstance(item, Mapping) and is_column_mapping(item))
        for item in mapping.values()
    )


def load_in_memory_dataset(
    value: Any, origin: LoadedDataset | None = None, recipe: Recipe | None = None
) -> InMemoryDataset:
    """Convert `value`, a table or a mapping of splits. `origin` and `recipe` are `open_table`'s."""
    parts = _get_parts(value)
    manifest = origin.manifest if origin else _find_described_manifest(parts)
    source_name = origin.provenance.name if origin else _get_source_name(parts, manifest)
    label = "the table" if source_name == _DEFAULT_NAME else f"the table of {source_name}"
    tables = {name: convert_table(part, label) for name, part in parts.items()}
    tables = {name: table for name, table in tables.items() if len(table)}
    if not tables:
        raise LgdataError(f"{label.capitalize()} has no rows.")
    table = _concatenate_tables(tables, label)
    splits = _compute_spans({name: len(split_table) for name, split_table in tables.items()})
    source_split_masks = _read_source_splits(parts, splits, len(table)) if manifest else {}
    input_indices = None
    if "all" in tables and _SPLIT_COLUMN in table.column_names:
        input_indices, splits = _group_by_split_column(table, label)
        table = table.take(input_indices)
        source_split_masks = {
            name: mask[input_indices] for name, mask in source_split_masks.items()
        }
    described_recipe = manifest.settings.recipe if manifest else None
    known_recipe = origin.provenance.recipe if origin else described_recipe
    dataset = InMemoryDataset(
        label,
        None,
        table,
        splits,
        manifest,
        config_name=origin.config_name if origin else None,
        source_name=source_name,
        recipe=_resolve_recipe(recipe, known_recipe, label),
        origin=origin,
        source_split_masks=source_split_masks,
        input_indices=input_indices,
    )
    if origin is None:
        return dataset
    stored_indices = _match_origin_rows(dataset, origin)
    if recipe is None:
        _check_origin_landmarks(dataset, origin, stored_indices)
    masks = {name: origin.get_split_mask(name)[stored_indices] for name in origin.splits}
    return replace(dataset, source_split_masks=masks)


def _get_parts(value: Any) -> dict[str, Any]:
    """Return the tables in `value` by split name. A single table has the name "all"."""
    if isinstance(value, Mapping) and is_split_mapping(value):
        parts = {SPLIT_ALIASES.get(str(name).lower(), str(name)): value[name] for name in value}
        if len(parts) < len(value) or "all" in parts:
            raise LgdataError(f"These split names overlap: {', '.join(map(str, value))}.")
        return parts
    if is_table(value) or (isinstance(value, Mapping) and is_column_mapping(value)):
        return {"all": value}
    raise LgdataError(
        "Expected one dataset: a directory, a Hub id, a Dataset, an Arrow, pandas or Polars "
        'table, a dict of columns such as {"landmarks": ..., "gaze": ...}, or a dict of tables '
        f'such as {{"train": ..., "test": ...}}. Found this type: {type(value).__name__}.'
    )


def _find_described_manifest(parts: dict[str, Any]) -> Manifest | None:
    """Return the manifest that all of `parts` carry, or None if they have none in common."""
    if not parts or not all(map(is_hf_dataset, parts.values())):
        return None
    first, *others = (read_described_manifest(part.info) for part in parts.values())
    if any(other != first for other in others):
        if first and all(others):
            raise LgdataError(
                "The splits come from different datasets or configs. Pass each as its own dataset."
            )
        return None
    return first


def _get_source_name(parts: dict[str, Any], manifest: Manifest | None) -> str:
    if manifest:
        return manifest.source.name
    names = {part.info.dataset_name if is_hf_dataset(part) else None for part in parts.values()}
    return (names.pop() if len(names) == 1 else None) or _DEFAULT_NAME


def _resolve_recipe(recipe: Recipe | None, known_recipe: Recipe | None, label: str) -> Recipe:
    """Return `known_recipe`, which the origin records, or else the user's `recipe`."""
    if recipe and known_recipe and recipe.name != known_recipe.name:
        raise LgdataError(
            t"{Argument('recipe')} is {recipe}, but {label} has the recipe {known_recipe}."
        )
    return known_recipe or recipe or UNKNOWN_RECIPE


def _concatenate_tables(tables: dict[str, pa.Table], label: str) -> pa.Table:
    try:
        return pa.concat_tables(tables.values(), promote_options="permissive")
    except pa.ArrowException as error:
        raise LgdataError(f"The splits of {label} have different types: {error}") from error


def _compute_spans(row_counts: dict[str, int]) -> dict[str, slice]:
    offsets = np.cumsum([0, *row_counts.values()]).tolist()
    return {name: slice(*offsets[index : index + 2]) for index, name in enumerate(row_counts)}


def _read_source_splits(
    parts: dict[str, Any], splits: dict[str, slice], row_count: int
) -> dict[str, np.ndarray]:
    """Return `source_split_masks` from the `split` attribute of each `Dataset` in `parts`."""
    masks: dict[str, np.ndarray] = {}
    for name, span in splits.items():
        source_split = str(parts[name].split) if is_hf_dataset(parts[name]) else None
        if source_split in SPLITS:
            masks.setdefault(source_split, np.zeros(row_count, bool))[span] = True
    return masks


def _group_by_split_column(table: pa.Table, label: str) -> tuple[np.ndarray, dict[str, slice]]:
    """Return the (n,) row order that groups `table` by its `split` column, and the splits."""
    column = table[_SPLIT_COLUMN]
    values = column.unique()
    names = [SPLIT_ALIASES.get(str(value).strip().lower()) for value in values.to_pylist()]
    if None in names:
        raise LgdataError(
            f"The column {_SPLIT_COLUMN!r} of {label} has the value "
            f"{values[names.index(None)].as_py()!r}. Expected one of: {', '.join(SPLITS)}."
        )
    value_split_indices = np.array([SPLITS.index(str(name)) for name in names])
    split_indices = value_split_indices[pc.index_in(column, values).to_numpy()]
    row_counts = np.bincount(split_indices, minlength=len(SPLITS)).tolist()
    splits = {name: count for name, count in zip(SPLITS, row_counts, strict=True) if count}
    return np.argsort(split_indices, kind="stable"), _compute_spans(splits)


def _match_origin_rows(dataset: LoadedDataset, origin: LoadedDataset) -> np.ndarray:
    """Return the (n,) index in `origin` of each row of `dataset`."""
    if not dataset.has_column("id"):
        raise LgdataError(f"The table needs the column 'id' to be matched with {origin.label}.")
    indices = pc.index_in(dataset.ids, origin.ids)
    if indices.null_count:
        ids = [str(row_id) for row_id in dataset.ids.filter(indices.is_null()).to_pylist()]
        raise LgdataError(
            f"{len(ids):,} ids of the table are not in {origin.label}:"
            f"{format_list(ids, _MAX_LISTED_IDS)}"
        )
    return indices.to_numpy()


def _check_origin_landmarks(
    dataset: LoadedDataset, origin: LoadedDataset, stored_indices: np.ndarray
) -> None:
    """Raise if the ids of `origin` match but its landmarks do not, as for another config."""
    dataset.check_columns(["landmarks"])
    indices = np.linspace(0, len(stored_indices) - 1, _COMPARED_ROW_COUNT).astype(int)
    landmarks = to_numpy(dataset.table["landmarks"].take(indices))
    stored_landmarks = to_numpy(origin.table["landmarks"].take(stored_indices[indices]))
    is_equal = np.isclose(landmarks, stored_landmarks, equal_nan=True).all(axis=1)
    if not is_equal.any():
        raise LgdataError(
            t"The table has the ids of {origin.label}, but other landmarks. Name its config as "
            t"DATASET:CONFIG. If you changed the landmarks, confirm their recipe with "
            t"{Argument('recipe', origin.provenance.recipe.name)}."
        )
