"""The datasets of `reproduce`, by the names that they have in its tables."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lgdata.baselines.data import (
    LoadedDataset,
    is_single_dataset,
    name_dataset,
    open_dataset,
    open_datasets,
)
from lgdata.baselines.evaluation.display_names import disambiguate_names
from lgdata.baselines.evaluation.experiment_names import check_names
from lgdata.errors import Argument, LgdataError


@dataclass(frozen=True)
class ExperimentDatasets:
    full: dict[str, LoadedDataset]  # Each is trained on and tested on.
    test_only: dict[str, LoadedDataset]
    unions: dict[str, tuple[LoadedDataset, ...]]  # Each is only trained on.
    crops: list[LoadedDataset]

    @property
    def training_sets(self) -> dict[str, tuple[LoadedDataset, ...]]:
        return {name: (dataset,) for name, dataset in self.full.items()} | self.unions

    @property
    def test_sets(self) -> dict[str, LoadedDataset]:
        return self.full | self.test_only


def open_experiment_datasets(
    datasets: Any, test_only: Any, union: Mapping[str, Sequence[Any]], crops: Any
) -> ExperimentDatasets:
    """Load and name the arguments of `reproduce` that have the same names."""
    full = _open_named_datasets(datasets, {})
    test_only_datasets = _open_named_datasets(test_only, full)
    if not full and not test_only_datasets:
        raise LgdataError(
            t"Expected at least one dataset in {Argument('datasets')} or {Argument('test_only')}."
        )
    check_names([*full, *test_only_datasets, *union], "dataset")
    unions = {
        name: _open_union(name, members, full | test_only_datasets)
        for name, members in union.items()
    }
    result = ExperimentDatasets(full, test_only_datasets, unions, open_datasets(crops))
    _check_test_only(result)
    return result


def _open_named_datasets(
    argument: Any, named_datasets: dict[str, LoadedDataset]
) -> dict[str, LoadedDataset]:
    """Load `argument`. Unless it is a dict of names, generate some that `named_datasets` lacks."""
    if isinstance(argument, Mapping) and not (argument and is_single_dataset(argument)):
        return {name: name_dataset(open_dataset(item), name) for name, item in argument.items()}
    datasets = open_datasets(argument)
    # The names of `named_datasets` stay, because their runs are stored under them.
    all_datasets = [*named_datasets.values(), *datasets]
    base_names = [*named_datasets, *map(_format_base_name, datasets)]
    qualifiers = [
        {"recipe": dataset.provenance.recipe.name, "directory": Path(dataset.label).name}
        for dataset in all_datasets
    ]
    names = disambiguate_names(base_names, qualifiers, "-")
    names = disambiguate_names([re.sub(r"[^\w-]", "_", name) for name in names], separator="-")
    return dict(zip(names[len(named_datasets) :], datasets, strict=True))


def _format_base_name(dataset: LoadedDataset) -> str:
    """Return the source's name, followed by the config of `dataset` unless that is the default.

    The default config's runs thus keep their directory when a later build adds a config.
    """
    is_further_config = dataset.manifest and dataset.manifest.path_prefix
    provenance = dataset.provenance
    return f"{provenance.name}-{provenance.recipe.name}" if is_further_config else provenance.name


def _open_union(
    name: str, members: Sequence[Any], named_datasets: dict[str, LoadedDataset]
) -> tuple[LoadedDataset, ...]:
    """Load `members`, each of which is a key of `named_datasets` or a dataset."""
    if not isinstance(members, list | tuple) or len(members) < 2:
        raise LgdataError(t"The {Argument('union')} {name!r} needs a list of two or more datasets.")
    opened = {dataset.label: dataset for dataset in named_datasets.values()} | named_datasets
    datasets = tuple(
        opened[member] if isinstance(member, str) and member in opened else open_dataset(member)
        for member in members
    )
    if len({dataset.provenance.digest for dataset in datasets}) < len(datasets):
        raise LgdataError(t"The {Argument('union')} {name!r} has the same dataset twice.")
    return datasets


def _check_test_only(datasets: ExperimentDatasets) -> None:
    for train_name, members in datasets.training_sets.items():
        digests = {member.provenance.digest for member in members}
        for test_name, dataset in datasets.test_only.items():
            if dataset.provenance.digest in digests:
                raise LgdataError(
                    t"{test_name} is in {Argument('test_only')}, but {train_name} has the same "
                    t"rows and is trained on."
                )
