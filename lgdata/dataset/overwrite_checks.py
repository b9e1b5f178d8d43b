"""Detecting data that would be lost if one dataset replaced another, locally or on the Hub.

Each function returns None if there is no conflict, or a phrase that follows "a dataset".
`find_settings_conflict` and `find_row_conflict` compare the records of one config.
"""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from lgdata.dataset.arrays import to_numpy
from lgdata.dataset.manifest import BuildSettings, Manifest
from lgdata.dataset.parquet import read_columns
from lgdata.dataset.schema import DEFAULT_CONFIG
from lgdata.errors import Argument, Message

# A different CPU or library moves a landmark far less than this, and a different image far more.
_MAX_SAME_IMAGE_OFFSET_PX = 1.0


def find_config_conflict(old: Manifest, config_names: list[str]) -> Message | None:
    """Return a conflict if `config_names`, the default first, omit or reorder those of `old`."""
    if old.config_name != config_names[0]:
        return (
            f"with recipe {old.config_name} as its default config, and this has {config_names[0]}"
        )
    for config in old.further_configs:
        if config.config_name not in config_names:
            return f"with the config {config.config_name}, which this lacks"
    return None


def find_settings_conflict(
    old: Manifest, settings: BuildSettings, sample_count: int | None
) -> Message | None:
    """Return a conflict that is detectable before the new dataset is built.

    Args:
        old: The manifest of the existing dataset.
        settings: The settings of the new dataset.
        sample_count: The new dataset's kept and excluded samples, or None if not yet known.
    """
    old_detector = old.settings.recipe.detector
    if old_detector != settings.recipe.detector:
        return (
            f"with the detector {old_detector or 'MediaPipe Face Mesh'}, and this has "
            f"{settings.recipe.detector or 'MediaPipe Face Mesh'}"
        )
    for name in ("source", "origin", "recipe", "limit", "backend", "options"):
        old_value = getattr(old.settings, name)
        new_value = getattr(settings, name)
        if old_value != new_value:
            return f"with {name} {old_value or 'unset'}, and this has {new_value or 'none'}"
    if settings.path_options is not None:
        for name, option in (old.settings.path_options or {}).items():
            if name not in settings.path_options:
                value = option.file_name or "a directory"
                return t"with {Argument(name)} set to {value}, and this has none"
    if old.settings.mesh and not settings.mesh:
        return t"with {Argument('mesh', True)}, and this has none"
    for name in old.settings.kept_columns:
        if name not in settings.kept_columns:
            return f"with the column {name!r}, which this lacks"
    old_sample_count = old.retention.overall.sample_count
    if sample_count is not None and sample_count < old_sample_count:
        return f"of {old_sample_count:,} samples, and this has {sample_count:,}"
    return None


def find_row_conflict(
    old: Manifest, old_directory: Path, new: Manifest, new_directory: Path
) -> Message | None:
    """Return a conflict between the rows in `old_directory` and those in `new_directory`.

    Landmarks are compared as well as ids, because two sources may use the same file names.
    """
    old_counts = old.retention.overall
    new_counts = new.retention.overall
    if (
        new_counts.unreadable_image_count > old_counts.unreadable_image_count
        and new_counts.kept < old_counts.kept
    ):
        return "that has rows whose images are now missing or corrupt"
    if old.digest == new.digest:
        return None
    if new.settings.limit is None:  # A limit selects different rows when the source grows.
        old_ids = read_columns(old_directory, old.tables, ["id"])["id"]
        new_ids = read_columns(new_directory, new.tables, ["id"])["id"]
        missing_ids = old_ids.filter(pc.invert(pc.is_in(old_ids, new_ids)))
        if len(missing_ids):
            return f"with {len(missing_ids):,} samples that this lacks, such as {missing_ids[0]}"
    old_rows = read_columns(old_directory, old.tables, ["id", "landmarks"], DEFAULT_CONFIG)
    new_rows = read_columns(new_directory, new.tables, ["id", "landmarks"], DEFAULT_CONFIG)
    new_indices = pc.index_in(old_rows["id"], new_rows["id"])
    if new_indices.null_count == len(new_indices):
        return "that has no row in common with this"
    old_landmarks = to_numpy(old_rows["landmarks"].filter(new_indices.is_valid()))
    new_landmarks = to_numpy(new_rows["landmarks"].take(new_indices.drop_null()))
    differences_px = np.abs(old_landmarks - new_landmarks)
    is_known = ~np.isnan(differences_px)  # A custom detector may lack some points.
    offsets_px = np.nansum(differences_px, axis=1) / is_known.sum(axis=1).clip(1)
    if np.median(offsets_px) > _MAX_SAME_IMAGE_OFFSET_PX:
        mismatch_count = np.sum(offsets_px > _MAX_SAME_IMAGE_OFFSET_PX)
        return f"in which {mismatch_count:,} of the same ids have different images"
    return None
