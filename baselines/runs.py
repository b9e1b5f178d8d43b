"""Loading a trained run, and predicting with it. No file of a run is a pickle."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from lgdata.baselines.models import regressors
from lgdata.baselines.models.callbacks import translate_user_errors
from lgdata.baselines.models.column_features import build_stored_features
from lgdata.baselines.models.columns import select_columns
from lgdata.baselines.models.definition import Estimator, Model
from lgdata.baselines.models.estimators import (
    create_unfitted_copy,
    is_unverified_estimator,
    load_verified_estimator,
    read_estimator_record,
)
from lgdata.baselines.models.features import Features
from lgdata.baselines.models.registry import ModelArgument, find_model, is_builtin_model
from lgdata.baselines.models.stored_rows import list_stored_arrays, may_contain_training_rows
from lgdata.baselines.records import (
    NETWORK_ONNX_FILE,
    RUN_RECORD_FILE,
    STANDALONE_ONNX_FILE,
    TREES_FILE,
    WEIGHTS_FILE,
    RunRecord,
    read_run_record,
)
from lgdata.errors import Argument, FileError, LgdataError, Message, require_extra
from lgdata.geometry.directions import normalize_vectors
from lgdata.hub.location import Location
from lgdata.io.files import compute_file_checksum

if TYPE_CHECKING:
    from torch import Tensor, nn

PRETRAINED = "pretrained"

#: Models that this process trained and no package registers, by the checksum of `run.json`.
UNREGISTERED_MODELS: dict[str, tuple[Model, Estimator | None]] = {}


@dataclass(frozen=True, repr=False)
class Run(RunRecord):
    """A finished run, as `train` and `load_run` return it."""

    folder: Path
    model: Model
    estimator: Estimator | None = None  # The user's fitted object.

    def __repr__(self) -> str:
        dataset_names = " and ".join(provenance.name for provenance in self.task.data)
        if self.imported_from:
            return (
                f"{self.task.model} imported from {self.imported_from}, trained on {dataset_names}"
            )
        return (
            f"{self.task.model} trained on {self.rows['train']:,} rows of {dataset_names}, "
            f"with a validation error of {self.validation_error:.2f} degrees"
        )

    def _repr_html_(self) -> str:
        from lgdata.reporting.tables import ResultTable, format_html_document

        summary = {
            "directory": self.folder,
            "recipe": self.task.recipe.name,
            "input columns": self.features.columns,
            "parameters": self.parameters and f"{self.parameters:,}",
            "completed epochs": len(self.curve) or None,
        }
        rows = [
            (name, ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value))
            for name, value in (summary | self.task.hyperparameters.to_dict()).items()
            if value is not None and name != "columns"
        ]
        return format_html_document(ResultTable(repr(self), ["setting", "value"], rows))

    @cached_property
    def features(self) -> Features:
        return self.model.build_features(self.task.hyperparameters)

    @cached_property
    def regressor(self) -> regressors.Regressor:
        if self.model.estimator:
            # An ensemble has a length, so its truth value does not tell whether it is present.
            estimator = self._load_estimator() if self.estimator is None else self.estimator
            return regressors.create_estimator_regressor(estimator)
        if self.model.trees:
            return regressors.load_xgboost_regressor(self._get_file_path(TREES_FILE))
        interface = self.interface
        lacks_features = (
            interface
            and not interface.has_default_features
            and self.model.network is _raise_missing_definition
        )
        is_standalone = lacks_features or self.format_version == 1
        path = self._get_file_path(STANDALONE_ONNX_FILE if is_standalone else NETWORK_ONNX_FILE)
        non_nullable_columns = interface.non_nullable_columns if interface else []
        return regressors.load_network_regressor(path, self.features, non_nullable_columns)

    def predict(self, rows: Any, *, allow_missing_columns: bool = False) -> np.ndarray:
        """Return (n, 3) unit gaze in the normalized camera frame.

        Args:
            rows: A mapping of columns, a `datasets.Dataset`, an Arrow, polars or pandas table, or
                an (n, 40) array of `landmarks`. It needs every column in `features.columns`.
            allow_missing_columns: Predict from the landmarks alone if `rows` lacks `eyeballs` or
                `eye_uncertainty`. For a run that uses them, that is less accurate.
        """
        columns = select_columns(rows, self.features.columns)
        missing_names = [name for name in self.features.columns if name not in columns]
        optional_names = self.features.optional_columns
        missing_required = [name for name in missing_names if name not in optional_names]
        if missing_required or (missing_names and not allow_missing_columns):
            advice: Message = "Pass rows that have them"
            if not missing_required:
                advice = (
                    t"{advice}, as a table of the refined recipe does. To predict from the "
                    t"landmarks alone, which is less accurate, pass "
                    t"{Argument('allow_missing_columns', True)}"
                )
            names = ", ".join(missing_required or missing_names)
            raise LgdataError(
                t"{Argument('rows')} lacks columns that {self.task.model} uses: {names}. {advice}."
            )
        feature_values = self.features.of(columns)
        if len(feature_values) == 0:
            return np.empty((0, 3))
        return normalize_vectors(self.regressor(feature_values).astype(float))

    def torch_module(self) -> "nn.Module":
        """Return the network with its weights, in evaluation mode.

        It takes one tensor for each element of `features.split(features.of(rows))`.
        """
        if self.model.model_type != "network":
            raise LgdataError(f"{self.task.model} is not a network, so it has no torch module.")
        weights = self.load_weights()
        network = self.model.build_network(self.features, self.task.hyperparameters)
        with translate_user_errors(f"Loading {WEIGHTS_FILE} into {self.task.model}"):
            network.load_state_dict(weights)
        return network.eval()

    def load_weights(self) -> dict[str, "Tensor"]:
        """Return the network's `state_dict`, which does not need its class."""
        require_extra("baselines", "torch", "safetensors")
        from safetensors.torch import load_file

        return load_file(self._get_file_path(WEIGHTS_FILE))

    def holds_training_rows(self) -> bool:
        """Return whether the stored model has copies of training rows, as nearest neighbors do.

        An estimator without an `estimator.json` is judged by the shapes of its arrays.
        """
        if self.model.estimator is None:
            return False
        estimator = self._load_estimator()
        estimator_record = read_estimator_record(self.folder, self.files)
        if estimator_record:
            return estimator_record.holds_training_rows
        arrays = list_stored_arrays(estimator, [self.folder / name for name in self.files])
        return may_contain_training_rows(arrays, self.rows["train"], self.features.width)

    def has_invalid_export(self) -> bool:
        """Return whether lgdata 0.3 or earlier wrote a `model.onnx` for nonlinear features."""
        has_both_exports = {NETWORK_ONNX_FILE, STANDALONE_ONNX_FILE} <= set(self.files)
        is_unverified = self.cache_key is None and has_both_exports
        return is_unverified and not (self.features.is_image_input or self.features.is_affine())

    def _load_estimator(self) -> Estimator:
        assert self.model.estimator
        # The factory may return the user's own fitted object, which loading must not modify.
        template = self.model.estimator()
        if template is self.estimator:
            template = copy.deepcopy(template)
        return load_verified_estimator(template, self.folder, self.files, self.features.width)

    def _get_file_path(self, file_name: str) -> Path:
        if file_name not in self.files:
            raise FileError(self.folder / RUN_RECORD_FILE, f"does not list {file_name}")
        return self.folder / file_name


def load_run(run: Run | Path | str, *, model: ModelArgument | None = None) -> Run:
    """Open a finished run, and verify the checksums of its files.

    Args:
        run: Its directory, a Hub id as `OWNER/NAME` or `OWNER/NAME@TAG`, or `"pretrained"`.
        model: What was passed to `train`, for a run whose own class or `Model` no installed package
            registers. A scikit-learn or XGBoost estimator does not need it, and a torch module
            needs it only for `Run.torch_module`.
    """
    if isinstance(run, Run):
        return run
    run = _resolve_local_run(run)
    location = Location.from_name(run, "model")
    record_path = location.fetch_file(RUN_RECORD_FILE)
    if not record_path:
        raise LgdataError(
            f"{run} has no {RUN_RECORD_FILE}, so it is not a finished run. "
            "If its training was interrupted, run that command again."
        )
    record = read_run_record(record_path)
    directory = location.fetch_directory(record_path, record.files)
    for file_name, expected_checksum in record.files.items():
        path = directory / file_name
        if not path.is_file() or compute_file_checksum(path) != expected_checksum:
            raise FileError(path, "missing or corrupt. Restore it, or train again.")
    if model is not None:
        definition = find_model(model)
        if definition.name != record.task.model:
            raise FileError(
                directory, f"is a run of {record.task.model}, not of {definition.name}."
            )
        return Run(**vars(record), folder=directory, model=definition)
    unregistered = UNREGISTERED_MODELS.get(compute_file_checksum(record_path))
    definition, estimator = unregistered or _find_stored_model(record, directory)
    return Run(**vars(record), folder=directory, model=definition, estimator=estimator)


def _resolve_local_run(run: Path | str) -> Path | str:
    """Return `run` as a `Path` if it means the pretrained run or a mistyped local one."""
    if run == PRETRAINED and not Path(run, RUN_RECORD_FILE).exists():
        return Path(__file__).with_name(PRETRAINED)
    # A relative path often looks like a Hub id, and a mistyped one must not be sent to the Hub.
    path = Path(run).expanduser()
    if path.exists() or not path.parent.is_dir():
        return run
    sibling_patterns = (f"*/{RUN_RECORD_FILE}", ".*.work")
    has_sibling_runs = any(any(path.parent.glob(pattern)) for pattern in sibling_patterns)
    return path if has_sibling_runs else run


def _find_stored_model(record: RunRecord, directory: Path) -> tuple[Model, Estimator | None]:
    """Return the model of the run in `directory`, and its estimator if that needs no user code."""
    model_name = record.task.model
    estimator_record = read_estimator_record(directory, record.files)
    if estimator_record and estimator_record.is_standalone:
        estimator = load_verified_estimator(None, directory, record.files, feature_count=0)
        return Model(model_name, estimator=partial(create_unfitted_copy, estimator)), estimator
    advice = (
        "Install the package that registers it, or open the run in Python with "
        "`lgdata.load_run(run, model=...)`."
    )
    if is_unverified_estimator(record.files):
        advice += (
            " lgdata 0.3 and earlier stored an unregistered forest, Pipeline or other nested "
            "estimator without its fitted state: train such a run again."
        )
    stored_network = _define_stored_network(record)
    try:
        model = find_model(model_name)
    except LgdataError as error:
        if stored_network:
            return stored_network, None
        raise FileError(directory / RUN_RECORD_FILE, t"{error} {advice}") from error
    if record.custom_model and is_builtin_model(model):
        if stored_network:
            return stored_network, None
        raise FileError(
            directory / RUN_RECORD_FILE,
            f"is a run of a custom model that has the name of the built-in {model_name}. Open it "
            "in Python with `lgdata.load_run(run, model=...)`.",
        )
    return model, None


def _define_stored_network(record: RunRecord) -> Model | None:
    """Return a model that predicts through the ONNX files of `record`, if those suffice."""
    interface = record.interface
    if interface is None or not record.custom_model:
        return None
    if interface.is_builtin_network:
        return find_model(record.task.model)
    model = Model(record.task.model, network=_raise_missing_definition)
    if interface.has_default_features:
        return model
    if STANDALONE_ONNX_FILE not in record.files:
        return None
    return replace(model, features=lambda _: build_stored_features(interface.columns))


def _raise_missing_definition(*_: object) -> NoReturn:
    raise LgdataError(
        "The torch module needs its class. Open the run with `lgdata.load_run(run, model=...)`."
    )
