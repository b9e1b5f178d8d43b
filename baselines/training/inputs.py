"""Resolving a model, its hyperparameters and its datasets into the inputs of a trainer."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.feature_table import FeatureTable
from lgdata.baselines.in_memory import warn_if_recipe_unknown
from lgdata.baselines.leakage import compute_training_hashes, read_training_hashes
from lgdata.baselines.models.callbacks import get_keyword_defaults
from lgdata.baselines.models.definition import Hyperparameters, Model
from lgdata.baselines.models.features import COLUMN_SHAPES, Features
from lgdata.baselines.records import TrainingConfig
from lgdata.baselines.runs import Run
from lgdata.baselines.training.sample_columns import read_sample_columns
from lgdata.errors import Argument, LgdataError
from lgdata.io.files import compute_json_digest

log = logging.getLogger(__name__)

# These determine the names and shapes of the weights.
_ARCHITECTURE_HYPERPARAMETERS = (
    "whiten",
    "mesh",
    "eyes",
    "points",
    "side",
    "columns",
    "concatenate",
    "column_sizes",
)
# Few, small steps limit catastrophic forgetting on a dataset with few subjects.
_NETWORK_FINE_TUNING_DEFAULTS: dict[str, Any] = {
    "epochs": 3,
    "min_steps": 100,
    "batch_size": 64,
    "learning_rate": 3e-4,
    "plateau_patience": None,
    "patience": None,
}
_TREE_FINE_TUNING_DEFAULTS: dict[str, Any] = {"epochs": 100}
_MAX_THREADS = 1024
_MIN_TRAINING_ROWS = 2  # BatchNorm cannot train on one row.
_HOLDOUT_INTERVAL = 10  # Without a validation split, one subject in this many is held out.
_TRAINING_FRACTION = 1 - 1 / _HOLDOUT_INTERVAL  # Of the rows, if there is only one subject.


@dataclass(frozen=True)
class ComputeResources:
    """Where a training runs. None takes the model's default."""

    device: str | None = None
    thread_count: int | None = None

    def __post_init__(self) -> None:
        if self.thread_count is not None and not 1 <= self.thread_count <= _MAX_THREADS:
            raise LgdataError(
                t"{Argument('threads')} should be from 1 to {_MAX_THREADS}, "
                t"not {self.thread_count}."
            )


@dataclass(frozen=True)
class TrainingInputs:
    """A `TrainingConfig` with its model and its feature tables."""

    config: TrainingConfig
    model: Model
    train_table: FeatureTable
    validation_table: FeatureTable
    training_hashes: list[np.ndarray]  # Of both tables, and those of `initial_run`.
    sample_columns: dict[str, np.ndarray]  # Validation rows on which exports are verified.
    initial_run: Run | None = None

    @property
    def features(self) -> Features:
        return self.model.build_features(self.config.hyperparameters)


def get_architecture(hyperparameters: Hyperparameters) -> dict[str, Any]:
    """Return those of `hyperparameters` that determine a built-in network's inputs and layers."""
    return {name: getattr(hyperparameters, name) for name in _ARCHITECTURE_HYPERPARAMETERS}


def resolve_hyperparameters(
    model: Model, schedule: str, overrides: dict[str, Any], initial_run: Run | None = None
) -> Hyperparameters:
    """Return the defaults of `model` for `schedule`, updated with `overrides`.

    With an `initial_run`, the architecture is that run's, and the fine-tuning defaults apply.
    """
    if initial_run is None:
        return model.resolve_hyperparameters(schedule, overrides)
    if initial_run.task.model != model.name or model.model_type == "estimator":
        raise LgdataError(
            t"{Argument('init')} is a run of {initial_run.task.model}, and can initialize only a "
            t"network or trees of that model, not {model.name}."
        )
    inherited_options = {
        name: value
        for name, value in (initial_run.task.hyperparameters.options or {}).items()
        if model.module is not None and name in get_keyword_defaults("module", model.module)
    }
    hyperparameters = model.resolve_hyperparameters(schedule, inherited_options | overrides)
    architecture = get_architecture(initial_run.task.hyperparameters)
    if overrides.get("eyes"):  # Its weights are added to the run's, initialized to no correction.
        architecture["eyes"] = True
    for name, value in architecture.items():
        if overrides.get(name) is not None and (overrides[name] or None) != (value or None):
            raise LgdataError(
                t"{Argument(name)} cannot differ from that of the run in {Argument('init')}."
            )
    is_network = model.model_type == "network"
    defaults = _NETWORK_FINE_TUNING_DEFAULTS if is_network else _TREE_FINE_TUNING_DEFAULTS
    defaults = {name: value for name, value in defaults.items() if overrides.get(name) is None}
    if model.optimizer:  # It has its own default learning rate, or takes none.
        defaults.pop("learning_rate", None)
    if overrides.get("epochs"):
        defaults.pop("min_steps", None)
    return replace(hyperparameters, **architecture, **defaults)


def create_training_config(
    model: Model,
    hyperparameters: Hyperparameters,
    datasets: Sequence[LoadedDataset],
    initial_run: Run | None = None,
) -> TrainingConfig:
    """Return the config for `model`, with `hyperparameters` adapted to `datasets`.

    Without an `initial_run`, an input that a dataset lacks is turned off.
    """
    if not datasets:
        raise LgdataError("Training needs at least one dataset.")
    warn_if_recipe_unknown(datasets)
    if len({dataset.provenance.recipe for dataset in datasets}) > 1:
        recipes = ", ".join(
            f"{dataset.label} is {dataset.provenance.recipe}" for dataset in datasets
        )
        raise LgdataError(
            f"A model predicts with the one recipe that it was trained on, but {recipes}."
        )
    if initial_run is None:
        hyperparameters = _restrict_to_available_inputs(hyperparameters, datasets)
    column_sizes = _measure_custom_columns(model.build_features(hyperparameters), datasets)
    if initial_run is None and hyperparameters.columns:
        hyperparameters = replace(hyperparameters, column_sizes=column_sizes or None)
    row_count = sum(int(dataset.get_split_mask("train").sum()) for dataset in datasets)
    if hyperparameters.min_steps and hyperparameters.batch_size and row_count:
        steps_per_epoch = math.ceil(row_count / hyperparameters.batch_size)
        min_epochs = math.ceil(hyperparameters.min_steps / steps_per_epoch)
        epoch_count = max(hyperparameters.epochs or 1, min_epochs)
        hyperparameters = replace(hyperparameters, epochs=epoch_count)
    provenances = [dataset.provenance for dataset in datasets]
    config = TrainingConfig(model.name, hyperparameters, provenances)
    if initial_run is None:
        return config
    if initial_run.task.recipe != config.recipe:
        log.warning(
            "The run in %s was trained on the recipe %s, and is fine-tuned on the recipe %s. "
            "Their landmarks differ, so compare the result with a run trained from scratch.",
            Argument("init"),
            initial_run.task.recipe,
            config.recipe,
        )
    return replace(
        config,
        init=compute_json_digest(initial_run.files),
        inherited=initial_run.task.data + initial_run.task.inherited,
    )


def _measure_custom_columns(
    features: Features, datasets: Sequence[LoadedDataset]
) -> dict[str, int]:
    """Return the length of each list column of `features` that is not one of lgdata's own.

    Raises:
        LgdataError: An input column is not numeric.
    """
    sizes = {}
    for dataset, name in product(datasets, features.columns):
        if name in COLUMN_SHAPES or name == "image" or not dataset.has_column(name):
            continue
        column = dataset.table[name]
        is_list = hasattr(column.type, "value_type") and pa.types.is_nested(column.type)
        item_type = column.type.value_type if is_list else column.type
        lengths = pc.list_value_length(column).drop_null().unique().to_pylist() if is_list else [1]
        type_checks = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
        if len(lengths) != 1 or not any(check(item_type) for check in type_checks):
            raise LgdataError(
                f"The input column {name!r} of {dataset.label} should have numbers, booleans, or "
                f"lists of one length of those, and has the type {column.type}."
            )
        if is_list:
            sizes[name] = lengths[0]
    return sizes


def _restrict_to_available_inputs(
    hyperparameters: Hyperparameters, datasets: Sequence[LoadedDataset]
) -> Hyperparameters:
    has_default_points = not hyperparameters.points
    has_mesh = all(dataset.has_column("mesh") for dataset in datasets)
    has_eyeballs = all(dataset.has_column("eyeballs") for dataset in datasets)
    image_size = hyperparameters.side
    return replace(
        hyperparameters,
        mesh=hyperparameters.mesh and has_default_points and has_mesh,
        eyes=hyperparameters.eyes and has_default_points and has_eyeballs,
        side=image_size and min(dataset.crop_size or image_size for dataset in datasets),
    )


def load_training_inputs(
    config: TrainingConfig,
    model: Model,
    datasets: Sequence[LoadedDataset],
    initial_run: Run | None = None,
) -> TrainingInputs:
    """Compute the features of `model` on the training and validation rows of `datasets`."""
    features = model.build_features(config.hyperparameters)
    train_tables = []
    validation_tables = []
    for dataset in datasets:
        train_table, validation_table = _load_train_and_validation(dataset, config, features)
        train_tables.append(train_table)
        validation_tables.append(validation_table)
    validation_indices = [table.row_indices for table in validation_tables]
    sample_columns = read_sample_columns(
        list(zip(datasets, validation_indices, strict=True)), features
    )
    training_hashes = [
        compute_training_hashes(dataset, np.concatenate([table.row_indices, indices]))
        for dataset, table, indices in zip(datasets, train_tables, validation_indices, strict=True)
    ]
    inherited_hashes = read_training_hashes(initial_run) if initial_run else None
    if inherited_hashes is not None:
        training_hashes.append(inherited_hashes)
    train_table = FeatureTable.concatenate_parts(train_tables)
    validation_table = FeatureTable.concatenate_parts(validation_tables)
    if len(train_table) < _MIN_TRAINING_ROWS:
        raise LgdataError(
            f"Training needs at least {_MIN_TRAINING_ROWS} rows, and there are {len(train_table)}."
        )
    return TrainingInputs(
        config, model, train_table, validation_table, training_hashes, sample_columns, initial_run
    )


def _load_train_and_validation(
    dataset: LoadedDataset, config: TrainingConfig, features: Features
) -> tuple[FeatureTable, FeatureTable]:
    """Return the training and validation tables of `dataset`, for `config.fold` if that is set."""
    image_size = config.hyperparameters.side
    if config.fold is not None:  # The subject after the test subject is the validation set.
        table = dataset.extract_features("all", features, image_size)
        subject_names, subject_indices = table.index_subject_groups()
        is_validation = subject_indices == (config.fold + 1) % len(subject_names)
        is_train = (subject_indices != config.fold) & ~is_validation
        return table.filter_rows(is_train), table.filter_rows(is_validation)
    table = dataset.extract_features("train", features, image_size)
    if "validation" in dataset.splits:
        return table, dataset.extract_features("validation", features, image_size)
    subject_names, subject_indices = table.index_subject_groups()
    log.warning(
        "%s has no validation split: holding out a tenth of its training split.", dataset.label
    )
    if len(subject_names) > 1:
        is_validation = subject_indices % _HOLDOUT_INTERVAL == 0
    else:
        is_validation = np.arange(len(table)) >= _TRAINING_FRACTION * (len(table) - 1)
    return table.filter_rows(~is_validation), table.filter_rows(is_validation)
