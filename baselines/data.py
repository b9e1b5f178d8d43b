"""Opening a dataset: a stored one through `load_dataset`, or an in-memory table."""

from collections.abc import Iterator, Mapping, Sequence, Set, ValuesView
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgdata.baselines.in_memory import is_column_mapping, is_split_mapping, load_in_memory_dataset
from lgdata.baselines.loaded_dataset import UNKNOWN_SUBJECT as UNKNOWN_SUBJECT
from lgdata.baselines.loaded_dataset import LoadedDataset as LoadedDataset
from lgdata.baselines.loaded_dataset import concatenate_splits
from lgdata.dataset.arrays import to_numpy
from lgdata.dataset.checksums import find_checksum_errors
from lgdata.dataset.conversion import Table
from lgdata.dataset.crops_record import find_crops_record, verify_crops
from lgdata.dataset.manifest import (
    CARD_FILE,
    MANIFEST_FILE,
    Manifest,
    read_manifest,
    select_config,
)
from lgdata.errors import Argument, LgdataError, format_list
from lgdata.hub.client import load_dataset
from lgdata.hub.location import Location
from lgdata.recipes import Recipe, resolve_recipe

#: A directory, a Hub id, an in-memory table, or a mapping with a table for each split.
type DatasetLike = Path | str | Table | Mapping[str, Table] | LoadedDataset
#: One dataset, several, or several by the names that reports show.
type DatasetsLike = DatasetLike | Sequence[DatasetLike] | Mapping[str, DatasetLike]
type DatasetNames = Path | str | Sequence[Path | str]


def open_table(
    table: Table | Mapping[str, Table],
    origin: Path | str | None = None,
    *,
    recipe: str | Recipe | None = None,
) -> LoadedDataset:
    """Attach its provenance to an in-memory table, for use as the dataset of another function.

    Args:
        table: A `Dataset`, an Arrow, pandas or Polars table, or a dict of columns or splits.
        origin: The directory or Hub id of the dataset that the rows come from, matched by `id`. It
            supplies the recipe, the license, the retention and the images' fingerprints.
        recipe: The recipe of the landmarks, for a table that has no `origin`. With an `origin`, it
            selects that config, and allows landmarks that differ from the stored ones.
    """
    resolved_recipe = resolve_recipe(recipe) if recipe else None
    stored_dataset = open_dataset(origin, resolved_recipe) if origin else None
    return load_in_memory_dataset(table, stored_dataset, resolved_recipe)


def is_single_dataset(value: object) -> bool:
    """Return True if `value` is one dataset, and False for a list or a mapping of named ones."""
    if isinstance(value, Mapping):
        return is_split_mapping(value) or is_column_mapping(value)
    return isinstance(value, str) or not isinstance(value, Sequence | Set | Iterator | ValuesView)


def open_dataset(dataset: DatasetLike | Location, recipe: Recipe | None = None) -> LoadedDataset:
    """Load an in-memory table, or a config of a stored dataset, whose checksums are verified.

    If a path or Hub id has no config, that is the config of `recipe` if there is one, or else the
    default.
    """
    return open_configs(dataset, [recipe])[0]


def open_datasets(
    datasets: DatasetsLike | None, recipe: Recipe | None = None
) -> list[LoadedDataset]:
    """Load each of `datasets` as `open_dataset` does. A key of a mapping becomes a `name`."""
    if datasets is None:
        return []
    items: Any = [datasets] if is_single_dataset(datasets) else datasets
    if not isinstance(items, Mapping):
        return [open_dataset(item, recipe) for item in items]
    return [name_dataset(open_dataset(item, recipe), str(name)) for name, item in items.items()]


def name_dataset(dataset: LoadedDataset, name: str) -> LoadedDataset:
    """Return `dataset` with the `name` by which reports and messages refer to it."""
    return replace(dataset, name=name, label=name if dataset.is_in_memory else dataset.label)


def open_configs(
    name: DatasetLike | Location, recipes: Sequence[Recipe | None]
) -> list[LoadedDataset]:
    """Return what `open_dataset` would for each of `recipes`: from one commit, each loaded once."""
    if isinstance(name, LoadedDataset):
        return [name] * len(recipes)
    if not isinstance(name, Path | str | Location):
        return [load_in_memory_dataset(name)] * len(recipes)
    location = name if isinstance(name, Location) else Location.from_name(name)
    label = name.path if isinstance(name, Location) else str(name)
    manifest_path = location.fetch_file(MANIFEST_FILE)
    if manifest_path is None:
        return [_load_without_manifest(label, location)] * len(recipes)
    manifest = read_manifest(manifest_path)
    default_config = select_config(manifest, location)
    datasets_by_config: dict[str, LoadedDataset] = {}
    datasets = []
    for recipe in recipes:
        own_config = manifest.find_config(recipe.name) if recipe and not location.config else None
        config = own_config or default_config
        config_name = config.config_name
        if config_name not in datasets_by_config:
            is_implicit = manifest.further_configs and not location.config
            config_label = f"{label} (config {config_name})" if is_implicit else label
            dataset = _load_config(config_label, location, manifest_path, manifest, config)
            datasets_by_config[config_name] = dataset
        datasets.append(datasets_by_config[config_name])
    return datasets


def _load_config(
    label: str, location: Location, manifest_path: Path, manifest: Manifest, config: Manifest
) -> LoadedDataset:
    """Fetch, verify and load only the files of `config`, which is one record of `manifest`."""
    file_names = [table.path for table in config.tables]
    file_names += [path for path in (CARD_FILE, config.fingerprints_path) if path in manifest.files]
    # Offline, `load_dataset` ignores a revision, so load the files of the manifest's commit.
    directory = location.fetch_directory(manifest_path, file_names)
    checksums = {path: manifest.files[path] for path in file_names if path in manifest.files}
    _verify_dataset(label, directory, replace(config, files=checksums))
    local_location = Location(str(directory), is_local=True, config=config.hub_config_name)
    return replace(
        _load_splits(label, local_location),
        manifest=config,
        config_name=config.config_name if manifest.further_configs else None,
    )


def _load_without_manifest(label: str, location: Location) -> LoadedDataset:
    """Load the output of `lgdata crops`, or a dataset that lgdata did not write."""
    crops_record = find_crops_record(location)
    if crops_record is None:
        return replace(_load_splits(label, location), config_name=location.config)
    if location.config:  # Crops have the rows of one config, and the name must be that one's.
        select_config(crops_record.dataset, location)
    verify_crops(Path(location.path), crops_record, prefix="data/")
    dataset = _load_splits(label, replace(location, config=None), contains_faces=True)
    return replace(dataset, manifest=crops_record.dataset, crop_size=crops_record.side)


def _load_splits(label: str, location: Location, contains_faces: bool = False) -> LoadedDataset:
    splits = load_dataset(
        location.path, location.revision, location.config, contains_faces=contains_faces
    )
    offsets = np.cumsum([0, *map(len, splits.values())]).tolist()
    spans = {str(split): slice(*offsets[index : index + 2]) for index, split in enumerate(splits)}
    return LoadedDataset(label, location, concatenate_splits(splits), spans, manifest=None)


def find_crop_dataset(dataset: LoadedDataset, crops: Sequence[LoadedDataset]) -> LoadedDataset:
    """Return the element of `crops` that has the rows of `dataset`, or `dataset` without any."""
    for crop_dataset in crops:
        if crop_dataset.crop_size is None:
            raise LgdataError(f"{crop_dataset.label} is not the output of `lgdata crops`.")
        if _has_same_rows(crop_dataset, dataset):
            return crop_dataset
        if dataset.is_in_memory and (joined_dataset := _join_images(dataset, crop_dataset)):
            return joined_dataset
    if crops and dataset.crop_size is None:
        raise LgdataError(
            t"No directory in {Argument('crops')} was generated from the rows of {dataset.label}."
        )
    return dataset


def _join_images(dataset: LoadedDataset, crop_dataset: LoadedDataset) -> LoadedDataset | None:
    """Return `dataset` with the images of `crop_dataset`, or None if that lacks one of its rows."""
    dataset.check_columns(["gaze"])
    indices = pc.index_in(dataset.ids, crop_dataset.ids)
    if indices.null_count or not np.array_equal(
        to_numpy(crop_dataset.table["gaze"].take(indices)), to_numpy(dataset.table["gaze"])
    ):
        return None
    # `take` concatenates the chunks, which may exceed the 2 GB that 32-bit offsets can address.
    images = crop_dataset.table["image"].cast(pa.struct({"bytes": pa.large_binary()}))
    table = dataset.table.drop_columns(["image"] if dataset.has_column("image") else [])
    table = table.append_column("image", images.take(indices))
    return replace(dataset, table=table, crop_size=crop_dataset.crop_size)


def _has_same_rows(crop_dataset: LoadedDataset, dataset: LoadedDataset) -> bool:
    """Return True if `crop_dataset` has the rows of `dataset`, in any format version."""
    if crop_dataset.provenance.digest == dataset.provenance.digest:
        return True
    return crop_dataset.splits == dataset.splits and all(
        dataset.has_column(name) and crop_dataset.table[name].equals(dataset.table[name])
        for name in ("id", "subject", "landmarks", "gaze")
    )


def _verify_dataset(label: str, directory: Path, manifest: Manifest) -> None:
    """Raise if a file in `directory` fails its checksum in `manifest`."""
    errors = list(find_checksum_errors(directory, manifest))
    if errors:
        raise LgdataError(
            t"{label} fails its checksums:{format_list(errors)}\n"
            t"Restore the files, or build the dataset again. To remove a participant, delete their "
            t"labels and images from the source, and repeat the original build or import with "
            t"{Argument('overwrite', True)}."
        )
