"""`lgdata train`: training one model and saving it as a run."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, cast

from lgdata.baselines.data import DatasetNames, DatasetsLike, find_crop_dataset, open_datasets
from lgdata.baselines.leakage import write_training_hashes
from lgdata.baselines.models.callbacks import CALLBACK_NAMES
from lgdata.baselines.models.definition import Estimator, Model
from lgdata.baselines.models.hyperparameters import HYPERPARAMETER_OPTIONS, document_options
from lgdata.baselines.models.registry import ModelArgument, configure_model, is_builtin_model
from lgdata.baselines.records import (
    FORMAT_VERSION,
    RUN_RECORD_FILE,
    EpochMetrics,
    NetworkInterface,
    RunRecord,
    read_run_record,
)
from lgdata.baselines.runs import UNREGISTERED_MODELS, Run, load_run
from lgdata.baselines.training.checkpoints import (
    Checkpoint,
    lock_training_directory,
    remove_checkpoints,
)
from lgdata.baselines.training.inputs import (
    ComputeResources,
    TrainingInputs,
    create_training_config,
    load_training_inputs,
    resolve_hyperparameters,
)
from lgdata.baselines.training.run_keys import compute_model_key, compute_run_key
from lgdata.errors import Argument, LgdataError, require_extra
from lgdata.geometry.directions import angular_error, normalize_vectors
from lgdata.io.files import compute_file_checksum, list_files, write_json
from lgdata.io.output_directory import OutputDirectory

log = logging.getLogger(__name__)


class Trainer(Protocol):
    """The training of one model type: a network, trees, or a user's estimator."""

    library: str
    parameter_count: int | None
    interface: NetworkInterface | None
    history: list[EpochMetrics]

    def fit_model(self, checkpoint: Checkpoint) -> float:
        """Train, resuming from `checkpoint` if any. Return the validation error in degrees."""

    def save_model(self, output_directory: Path) -> None:
        """Write the model to `output_directory`, and verify it by reloading."""


def train(
    model: ModelArgument,
    datasets: DatasetsLike,
    out: Path | str,
    *,
    schedule: str = "paper",
    epochs: int | None = None,
    seed: int = 0,
    points: str | Sequence[int] | None = None,
    columns: str | Sequence[str] | None = None,
    augment: Callable[..., Any] | None = None,
    loss: Callable[..., Any] | None = None,
    optimizer: Callable[..., Any] | None = None,
    scheduler: Callable[..., Any] | None = None,
    init: Run | Path | str | None = None,
    freeze: str | Sequence[str] | None = None,
    crops: DatasetNames | None = None,
    device: str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    weight_decay: float | None = None,
    dropout: float | None = None,
    patience: int | None = None,
    plateau_patience: int | None = None,
    whiten: bool | None = None,
    noise: float | None = None,
    slope_weight: float | None = None,
    mesh: bool | None = None,
    eyes: bool | None = None,
    max_depth: int | None = None,
    max_bin: int | None = None,
    subsample: float | None = None,
    **options: Any,
) -> Run:
    """Train a model on one or more datasets. An interrupted training resumes from its checkpoint.

    A hyperparameter that is None takes the model's default.

    Args:
        model: A model's name; a torch module, its class or a function that returns one; a `Model`;
            or any object with `fit` and `predict`, which is fitted. A module is copied first.
        datasets: Directories, Hub ids or in-memory tables. A name without `:CONFIG` is the default
            config, or with `init` the config of that run's recipe if there is one.
        out: The run's output directory.
        schedule: `"paper"`, or `"fast"` for a short schedule that is nearly as accurate.
        points: Mesh indices, or names and ranges such as `"eyes,1,9"`, instead of the paper's 20.
        columns: The input columns, such as `["mesh", "head_yaw"]`, instead of the paper's features.
            For a torch module, the default is the names of the parameters of `forward`.
        augment: Maps a batch's `inputs` and `gaze` to new ones. `Model` explains each callable.
        loss: Maps the network's output and the unit gaze to a scalar, instead of the angular error.
        optimizer: Maps the trainable parameters to a torch optimizer, instead of AdamW.
        scheduler: Maps the optimizer to a torch scheduler, instead of the schedule's own.
        init: A run of the same model to fine-tune, such as `"pretrained"`.
        freeze: The names of the layers whose weights and BatchNorm statistics do not change.
        crops: The datasets' images from `lgdata.crops`, for resnet18.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. The default depends on the model.
        threads: The number of CPU threads. The default depends on the model.
        overwrite: Replace a finished run.
        options: Values for the keyword parameters of your module and of the four callables.
    """
    arguments = locals()
    names = [*HYPERPARAMETER_OPTIONS, *CALLBACK_NAMES, "points", "columns", "freeze"]
    definition, overrides = configure_model(
        model, {name: arguments[name] for name in names} | options
    )
    resources = ComputeResources(device, threads)
    initial_run = load_run(init) if init else None
    model_key = compute_model_key(definition)
    if definition.estimator and not isinstance(model, str | Model | type):
        definition = replace(definition, estimator=lambda: cast(Estimator, model))
    hyperparameters = resolve_hyperparameters(definition, schedule, overrides, initial_run)
    require_training_dependencies(definition)
    output = OutputDirectory.from_path(out)
    with output.hold_lock():
        check_overwrite(output, overwrite)
    crop_datasets = open_datasets(crops)
    initial_recipe = initial_run.task.recipe if initial_run else None
    loaded_datasets = [
        find_crop_dataset(dataset, crop_datasets)
        for dataset in open_datasets(datasets, initial_recipe)
    ]
    config = create_training_config(definition, hyperparameters, loaded_datasets, initial_run)
    inputs = load_training_inputs(config, definition, loaded_datasets, initial_run)
    cache_key = compute_run_key(config, model_key)
    is_registered = isinstance(model, str) and not any(arguments[name] for name in CALLBACK_NAMES)
    with lock_training_directory(output.path):
        return train_and_save_run(inputs, cache_key, output, resources, overwrite, is_registered)


# The hyperparameters complete the docstring's "Args" section.
train.__doc__ = (train.__doc__ or "") + document_options()


def require_training_dependencies(model: Model) -> None:
    """Raise unless the libraries that train `model` are installed."""
    if model.model_type == "network":
        require_extra("baselines", "torch", "safetensors", "onnx", "onnxscript")
    elif model.model_type == "trees":
        require_extra("baselines", "xgboost")


def train_and_save_run(
    inputs: TrainingInputs,
    cache_key: str,
    output: OutputDirectory,
    resources: ComputeResources,
    overwrite: bool,
    is_registered: bool,
) -> Run:
    """Train on `inputs`, and save the run in `output`. The caller holds the training lock.

    Unless `is_registered`, the model is remembered so that `load_run` finds it in this process.
    """
    with output.hold_lock():  # The previous holder of the lock may have finished a run.
        check_overwrite(output, overwrite)
    trainer = _create_trainer(inputs, resources)
    validation_error = trainer.fit_model(Checkpoint(output.work_directory, cache_key))
    mean_gaze = normalize_vectors(inputs.train_table.gaze.mean(axis=0, dtype=float))
    baseline_error = angular_error(mean_gaze, inputs.validation_table.gaze).mean()
    if validation_error >= baseline_error:
        log.warning(
            "The model is no better than a constant gaze, which scores %.2f degrees.",
            baseline_error,
        )
    with output.stage_replacement() as staging_directory:
        check_overwrite(output, overwrite)
        trainer.save_model(staging_directory)
        write_training_hashes(staging_directory, inputs.training_hashes)
        record = RunRecord(
            FORMAT_VERSION,
            inputs.config,
            trainer.parameter_count,
            {"train": len(inputs.train_table), "validation": len(inputs.validation_table)},
            mean_gaze.tolist(),
            validation_error,
            trainer.history,
            [f"lgdata {version('lgdata')}", trainer.library],
            {
                name: compute_file_checksum(staging_directory / name)
                for name in list_files(staging_directory)
            },
            cache_key=cache_key,
            custom_model=not is_builtin_model(inputs.model),
            interface=trainer.interface,
        )
        write_json(staging_directory / RUN_RECORD_FILE, record)
    remove_checkpoints(output.work_directory)
    output.remove_empty_work_directory()
    estimator = getattr(trainer, "estimator", None)
    if not is_registered:
        record_checksum = compute_file_checksum(output.path / RUN_RECORD_FILE)
        UNREGISTERED_MODELS[record_checksum] = (inputs.model, estimator)
    return Run(**vars(record), folder=output.path, model=inputs.model, estimator=estimator)


def _create_trainer(inputs: TrainingInputs, resources: ComputeResources) -> Trainer:
    """Import only the library that `inputs.model` needs: on macOS, two OpenMP runtimes crash."""
    if inputs.model.model_type == "estimator":
        from lgdata.baselines.training.estimator_trainer import EstimatorTrainer

        return EstimatorTrainer(inputs)
    if inputs.model.model_type == "network":
        from lgdata.baselines.training.torch_trainer import TorchTrainer

        return TorchTrainer(inputs, resources)
    from lgdata.baselines.training.xgboost_trainer import XGBoostTrainer

    return XGBoostTrainer(inputs, resources)


def check_overwrite(output: OutputDirectory, overwrite: bool) -> None:
    """Raise if `output` has a finished run, unless `overwrite`."""
    if output.read_existing_record(RUN_RECORD_FILE, read_run_record) and not overwrite:
        raise LgdataError(
            t"{output.path} holds a finished run. Choose another {Argument('out')}, "
            t"or pass {Argument('overwrite', True)}."
        )
