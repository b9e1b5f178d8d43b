"""`lgdata import-run`: a network that the paper authors' scripts trained, as a run."""

import logging
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from lgdata.baselines.data import DatasetsLike, open_datasets
from lgdata.baselines.leakage import write_training_hashes
from lgdata.baselines.models.regressors import load_network_regressor
from lgdata.baselines.records import (
    FORMAT_VERSION,
    NETWORK_ONNX_FILE,
    RUN_RECORD_FILE,
    WEIGHTS_FILE,
    DatasetProvenance,
    RunRecord,
    TrainingConfig,
)
from lgdata.baselines.runs import Run, load_run
from lgdata.baselines.training.checkpoints import lock_training_directory
from lgdata.baselines.training.inputs import (
    TrainingInputs,
    create_training_config,
    load_training_inputs,
)
from lgdata.baselines.training.train import check_overwrite
from lgdata.building.registry import get_loader_class
from lgdata.errors import Argument, FileError, require_extra
from lgdata.geometry.directions import angular_error, normalize_vectors
from lgdata.geometry.face import LANDMARK_INDICES
from lgdata.geometry.normalization import NORMALIZED_SIZE_PX
from lgdata.io.files import compute_file_checksum, list_files, write_json
from lgdata.io.output_directory import OutputDirectory
from lgdata.licences import Licence
from lgdata.recipes import PAPER

log = logging.getLogger(__name__)

_AUTHORS_SEED = 42
_VERIFICATION_ROW_COUNT = 64
_UNKNOWN_DATASET = DatasetProvenance(
    "unknown", "", PAPER, {}, "unknown", Licence("unknown", "Its training data is not known.")
)


def import_run(
    weights: Path | str,
    out: Path | str,
    *,
    trained_on: DatasetsLike | None = None,
    overwrite: bool = False,
) -> Run:
    """Convert a `.pth` network of the paper's authors to a run of `holistic` or `siamese`.

    Only tensors are loaded. A released network is recognized by its checksum, and gets the license
    and the training splits of its dataset.

    Args:
        weights: One of the six `.pth` files of github.com/daniele-agostinelli/LandmarkGaze, or one
            that you trained with its scripts.
        out: The run's output directory.
        trained_on: For a network that you trained, its dataset, such as the output of `import_csv`.
            The run then records its training rows and its license. Without it, the run is scored
            on test splits only, and its license is unknown.
        overwrite: Replace a finished run.
    """
    require_extra("baselines", "torch", "safetensors", "onnx", "onnxscript")
    from lgdata.baselines.training import authors_weights
    from lgdata.baselines.training.export import export_network
    from lgdata.baselines.training.torch_state import serialize_tensors

    path = Path(weights).expanduser()
    tensors = authors_weights.read_weights(path)
    model, network = authors_weights.convert_weights(path, tensors)
    source = authors_weights.RELEASED_WEIGHTS.get(authors_weights.compute_weights_checksum(tensors))
    hyperparameters = model.resolve_hyperparameters("paper", {"seed": _AUTHORS_SEED})
    datasets = open_datasets(trained_on)
    inputs = None
    if datasets and source:
        raise FileError(
            path, t"is the authors' network for {source}. Omit {Argument('trained_on')}."
        )
    if datasets:
        config = create_training_config(model, hyperparameters, datasets)
        inputs = load_training_inputs(config, model, datasets)
    else:
        config = TrainingConfig(model.name, hyperparameters, [_describe_source(path, source)])
    features = model.build_features(hyperparameters)
    sample_columns = inputs.sample_columns if inputs else _generate_sample_columns()
    output = OutputDirectory.from_path(out)
    with output.hold_lock():
        check_overwrite(output, overwrite)
    with lock_training_directory(output.path):
        output.work_directory.mkdir(parents=True, exist_ok=True)
        with output.stage_replacement() as directory:
            check_overwrite(output, overwrite)
            (directory / WEIGHTS_FILE).write_bytes(serialize_tensors(network.state_dict()))
            export_network(network, model.name, features, sample_columns, directory)
            no_hashes = [np.empty(0, np.uint64)]
            write_training_hashes(directory, inputs.training_hashes if inputs else no_hashes)
            record = RunRecord(
                FORMAT_VERSION,
                config,
                sum(parameter.numel() for parameter in network.parameters()),
                rows={},
                mean_gaze=None,
                validation_error=None,
                curve=[],
                libraries=[f"{name} {version(name)}" for name in ("lgdata", "torch")],
                files={
                    name: compute_file_checksum(directory / name) for name in list_files(directory)
                },
                imported_from=path.name,
            )
            if inputs:
                record = _add_metrics(record, inputs, directory)
            write_json(directory / RUN_RECORD_FILE, record)
        output.remove_empty_work_directory()
    return load_run(output.path)


def _describe_source(path: Path, source: str | None) -> DatasetProvenance:
    """Return the training data of the weights in `path`: the published `source`, or unknown."""
    if source is None:
        log.warning(
            "%s is none of the authors' released networks, so its training data and its license "
            "are unknown, and it is scored only on test splits by default. If you trained it, pass "
            "its dataset as %s.",
            path,
            Argument("trained_on"),
        )
        return _UNKNOWN_DATASET
    terms = get_loader_class(source).info.licence
    return DatasetProvenance(source, "", PAPER, {}, terms.name, terms, ["train", "validation"])


def _generate_sample_columns() -> dict[str, np.ndarray]:
    """Return random rows, on which the exports are compared with the torch network."""
    shape = (_VERIFICATION_ROW_COUNT, 2 * len(LANDMARK_INDICES))
    landmarks = np.random.default_rng(0).uniform(0, NORMALIZED_SIZE_PX, shape)
    return {"landmarks": landmarks.astype(np.float32)}


def _add_metrics(record: RunRecord, inputs: TrainingInputs, directory: Path) -> RunRecord:
    """Return `record` with the statistics of `inputs`, for the network in `directory`."""
    train_table = inputs.train_table
    validation_table = inputs.validation_table
    regressor = load_network_regressor(directory / NETWORK_ONNX_FILE, inputs.features)
    errors = angular_error(regressor(validation_table.features), validation_table.gaze)
    return replace(
        record,
        rows={"train": len(train_table), "validation": len(validation_table)},
        mean_gaze=normalize_vectors(train_table.gaze.mean(axis=0, dtype=float)).tolist(),
        validation_error=float(errors.mean()),
    )
