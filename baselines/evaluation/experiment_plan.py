"""The runs that `reproduce` trains: one for each training set, model or variant, seed and fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from lgdata.baselines.data import LoadedDataset, find_crop_dataset
from lgdata.baselines.evaluation.display_names import disambiguate_names
from lgdata.baselines.evaluation.experiment_datasets import ExperimentDatasets
from lgdata.baselines.evaluation.experiment_names import (
    check_names,
    format_directory_name,
    format_run_label,
)
from lgdata.baselines.models.definition import Hyperparameters, Model
from lgdata.baselines.models.points import parse_landmark_indices
from lgdata.baselines.models.registry import configure_model, find_model
from lgdata.baselines.training.inputs import create_training_config
from lgdata.baselines.training.parallel_training import TrainingRequest
from lgdata.baselines.training.train import require_training_dependencies
from lgdata.baselines.warning_labels import suppress_warnings
from lgdata.errors import Argument, LgdataError

MIN_FOLDS = 3  # One subject each for test, validation and training.
MAX_FOLDS = 200
MAX_VARIANTS = 100


class RunId(NamedTuple):
    dataset_name: str
    model_name: str
    seed_offset: int
    fold: int | None  # The held-out subject group, for leave-one-out.


@dataclass(frozen=True)
class ModelConfig:
    model: Model
    hyperparameters: Hyperparameters
    is_registered: bool  # It was passed by name, so a worker process can look it up.
    directory_name: str


def configure_models(
    models: Any, variants: Mapping[str, Mapping[str, Any]], options: Mapping[str, Any]
) -> dict[str, ModelConfig]:
    """Return the config of each of `models` by its name. `variants` replace the first.

    `options` has the `schedule`, `epochs`, `points` and `seed` that apply to all of them.
    """
    named_models = _name_models(models)
    configs = {
        name: _configure_model(name, model, options, {}) for name, model in named_models.items()
    }
    if not variants:
        return configs
    if not 2 <= len(variants) <= MAX_VARIANTS:
        raise LgdataError(
            t"An ablation needs from 2 to {MAX_VARIANTS} values of {Argument('variant')}. The "
            t"first is the reference, and may change nothing."
        )
    base_name, base_model = next(iter(named_models.items()))
    del configs[base_name]
    check_names([*variants, *configs], "model or variant")
    variant_configs = {}
    for name, changes in variants.items():
        try:
            if not isinstance(changes, Mapping):
                raise LgdataError(f"expected a dict of hyperparameters, not {changes!r}.")
            if "seed" in changes:
                raise LgdataError(t"all variants share their seeds. Pass {Argument('seeds')}.")
            # Without changes, it shares the runs of the model itself.
            run_name = f"{base_name}-{name}" if changes else base_name
            variant_configs[name] = _configure_model(run_name, base_model, options, changes)
        except LgdataError as error:
            raise LgdataError(t"The variant {name!r}: {error}") from error
    return variant_configs | configs


def plan_training(
    datasets: ExperimentDatasets,
    model_configs: dict[str, ModelConfig],
    seeds: range,
    leave_one_out: bool,
    runs_directory: Path,
) -> dict[RunId, TrainingRequest]:
    """Return a request for each training set of `datasets`, model, seed and fold."""
    fold_counts = {
        name: _count_folds(name, dataset)
        for name, dataset in datasets.full.items()
        if leave_one_out
    }
    training_sets = datasets.training_sets
    requests = {}
    for dataset_name, model_name, seed in product(training_sets, model_configs, seeds):
        model_config = _restrict_mesh(model_configs[model_name], datasets)
        hyperparameters = replace(model_config.hyperparameters, seed=seed)
        members = training_sets[dataset_name]
        if hyperparameters.side:
            members = tuple(find_crop_dataset(member, datasets.crops) for member in members)
        config = create_training_config(model_config.model, hyperparameters, members)
        seed_offset = seed - seeds.start
        stem = model_config.directory_name + (f"-seed-{seed}" if seed_offset else "")
        label = format_run_label(model_name, dataset_name, seed if len(seeds) > 1 else None)
        for fold in [None, *range(fold_counts.get(dataset_name, 0))]:
            run_name = stem if fold is None else f"{stem}-leave-one-out/{fold:03d}"
            requests[RunId(dataset_name, model_name, seed_offset, fold)] = TrainingRequest(
                replace(config, fold=fold),
                model_config.model,
                members,
                runs_directory / format_directory_name(dataset_name) / run_name,
                model_config.is_registered,
                label=label if fold is None else f"{label}, fold {fold}",
            )
    _check_directories(list(requests.values()))
    return requests


def _name_models(models: Any) -> dict[str, Any]:
    if isinstance(models, Mapping):
        check_names(list(models), "model")
        return dict(models)
    if isinstance(models, str):
        models = [name.strip() for name in models.split(",") if name.strip()]
    elif not isinstance(models, list | tuple):
        models = [models]
    names = disambiguate_names([find_model(model).name for model in models], separator="-")
    return dict(zip(names, models, strict=True))


def _configure_model(
    run_name: str, argument: Any, options: Mapping[str, Any], changes: Mapping[str, Any]
) -> ModelConfig:
    """Resolve the model `argument`, with those `options` that apply to it and all `changes`."""
    changes = dict(changes)
    argument = changes.pop("model", argument)
    schedule = changes.pop("schedule", options["schedule"])
    model, changes = configure_model(argument, changes)
    require_training_dependencies(model)
    defaults = model.resolve_hyperparameters(schedule, {})
    overrides = {
        "seed": options["seed"],
        "epochs": None if defaults.epochs is None else options["epochs"],  # Not for an estimator.
        "points": None if defaults.side else parse_landmark_indices(options["points"]),
    } | changes
    hyperparameters = model.resolve_hyperparameters(schedule, overrides)
    is_registered = isinstance(argument, str)
    return ModelConfig(model, hyperparameters, is_registered, format_directory_name(run_name))


def _restrict_mesh(config: ModelConfig, datasets: ExperimentDatasets) -> ModelConfig:
    """Turn off the optional `mesh` input of `config` unless every test dataset has the column."""
    if not config.hyperparameters.mesh:
        return config
    without_mesh = replace(config, hyperparameters=replace(config.hyperparameters, mesh=False))
    if not all(dataset.has_column("mesh") for dataset in datasets.full.values()):
        return without_mesh
    if not all(dataset.has_column("mesh") for dataset in datasets.test_only.values()):
        # Adding a test-only dataset must not conflict with the runs that are finished.
        return replace(without_mesh, directory_name=f"{config.directory_name}-without-mesh")
    return config


def _check_directories(requests: Sequence[TrainingRequest]) -> None:
    """Raise if two of `requests` have one directory on a file system that ignores case."""
    labels_by_directory: dict[str, str] = {}
    for request in requests:
        directory = str(request.output_directory).casefold()
        if directory in labels_by_directory:
            raise LgdataError(
                f"{labels_by_directory[directory]} and {request.label} would both be saved in "
                f"{request.output_directory}. Rename or remove one of them."
            )
        labels_by_directory[directory] = request.label


def _count_folds(name: str, dataset: LoadedDataset) -> int:
    """Return the number of leave-one-out folds of `dataset`, one per subject group."""
    with suppress_warnings():  # Training repeats them, with the model's name.
        group_names, _ = dataset.extract_labels("all").index_subject_groups()
    fold_count = len(group_names)
    if not MIN_FOLDS <= fold_count <= MAX_FOLDS:
        noun = "subject groups" if dataset.has_subject_groups else "subjects"
        raise LgdataError(
            t"{Argument('leave_one_out', True)} needs {MIN_FOLDS} to {MAX_FOLDS} {noun}. "
            t"{name} has {fold_count:,}."
        )
    return fold_count
