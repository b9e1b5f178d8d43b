"""Training a user's estimator: any object with `fit` and `predict`."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from lgdata.baselines.models import skops_file
from lgdata.baselines.models.definition import Estimator, build_default_features
from lgdata.baselines.models.estimators import (
    ESTIMATOR_FORMAT_VERSION,
    ESTIMATOR_RECORD_FILE,
    EstimatorRecord,
    is_skops_estimator,
    load_estimator,
    save_estimator,
)
from lgdata.baselines.models.regressors import create_estimator_regressor, summarize_error
from lgdata.baselines.models.stored_rows import (
    contains_training_rows,
    list_stored_arrays,
    trace_step_inputs,
)
from lgdata.baselines.records import EpochMetrics, NetworkInterface
from lgdata.baselines.training.inputs import TrainingInputs
from lgdata.baselines.training.sample_columns import sample_indices
from lgdata.errors import LgdataError
from lgdata.geometry.directions import angular_error, normalize_vectors
from lgdata.io.files import list_files, write_json

_MAX_RELOAD_DIFFERENCE = 1e-5  # Of a gaze vector's components.
_MAX_TRACED_ROWS = 4096
_PROBE_ROW_COUNT = 9
_PROBE_COVARIANCE_FRACTION = 0.1  # Keeps the rows inside the range that the estimator accepts.


def _set_seed(estimator: Estimator, seed: int) -> None:
    """Set the seed attributes of `estimator`. A `seed` of 0 keeps an integer that the user set."""
    for name in ("seed", "random_state"):
        if not hasattr(estimator, name):
            continue
        current_seed = getattr(estimator, name)
        if current_seed is None or (seed and isinstance(current_seed, int)):
            setattr(estimator, name, seed)


class EstimatorTrainer:
    parameter_count: int | None = None
    interface: NetworkInterface | None = None

    def __init__(self, inputs: TrainingInputs) -> None:
        assert inputs.model.estimator
        self.inputs = inputs
        self.estimator = inputs.model.estimator()
        self.library = type(self.estimator).__module__.partition(".")[0]
        self.history: list[EpochMetrics] = []
        with self._explain_storage_errors():
            # The factory may return the user's own object each time, which is about to be fitted.
            self.template = inputs.model.estimator()
            if self.template is self.estimator:
                self.template = copy.deepcopy(self.estimator)
            self.custom_types = None
            if is_skops_estimator(self.template):  # Fail before a long fit, where that is possible.
                self.custom_types = skops_file.list_custom_types(self.template)
                skops_file.deserialize_object(
                    skops_file.serialize_object(self.template), self.custom_types
                )
        _set_seed(self.estimator, inputs.config.hyperparameters.seed)

    def fit_model(self, checkpoint: object) -> float:
        train_table = self.inputs.train_table
        validation_table = self.inputs.validation_table
        self.estimator.fit(train_table.features, normalize_vectors(train_table.gaze))
        self.expected_gaze = create_estimator_regressor(self.estimator)(validation_table.features)
        error = float(angular_error(self.expected_gaze, validation_table.gaze).mean())
        self.history = [EpochMetrics(None, error, None)]
        return error

    def save_model(self, output_directory: Path) -> None:
        """Write the estimator to `output_directory`, reload it, and compare on validation rows."""
        with self._explain_storage_errors():
            save_estimator(self.estimator, self.template, output_directory)
            file_names = list_files(output_directory)
            reloaded = load_estimator(self.template, output_directory, file_names)
            validation_features = self.inputs.validation_table.features
            actual_gaze = create_estimator_regressor(reloaded)(validation_features)
            if not np.allclose(actual_gaze, self.expected_gaze, atol=_MAX_RELOAD_DIFFERENCE):
                error_deg = angular_error(actual_gaze, self.expected_gaze).max()
                raise LgdataError(
                    f"once reloaded, its predictions differ by up to {error_deg:.2g} degrees"
                )
            if ESTIMATOR_RECORD_FILE in file_names:
                raise LgdataError(f"it writes {ESTIMATOR_RECORD_FILE}, a name that lgdata uses")
            probe_features = self._generate_probe_features()
            probe_gaze = np.empty((0, 3))
            if len(probe_features):
                probe_gaze = create_estimator_regressor(self.estimator)(probe_features)
        record = EstimatorRecord(
            ESTIMATOR_FORMAT_VERSION,
            is_standalone=self.custom_types == [] and self._has_default_features(),
            holds_training_rows=self._holds_training_rows(reloaded, output_directory, file_names),
            probe_features=probe_features.tolist(),
            probe_gaze=probe_gaze.tolist(),
        )
        write_json(output_directory / ESTIMATOR_RECORD_FILE, record)

    def _generate_probe_features(self) -> np.ndarray:
        """Return random rows with the training rows' mean and a fraction of their covariance."""
        if self.inputs.features.is_image_input:
            return np.empty((0, 0))
        values = np.nan_to_num(self._sample_training_features())
        covariance = _PROBE_COVARIANCE_FRACTION * np.cov(values, rowvar=False)
        generator = np.random.default_rng(0)
        mean = values.mean(axis=0, dtype=float)
        return generator.multivariate_normal(mean, covariance, _PROBE_ROW_COUNT).astype(np.float32)

    def _holds_training_rows(
        self, reloaded: Estimator, directory: Path, file_names: list[str]
    ) -> bool:
        if self.inputs.features.is_image_input:  # Images cannot be traced, so assume the worst.
            return True
        table = self.inputs.train_table
        traced_inputs = trace_step_inputs(reloaded, self._sample_training_features())
        arrays = list_stored_arrays(reloaded, [directory / name for name in file_names])
        return contains_training_rows(
            arrays, len(table), [table.features, *traced_inputs], normalize_vectors(table.gaze)
        )

    def _sample_training_features(self) -> np.ndarray:
        table = self.inputs.train_table
        return table.features[sample_indices(len(table), _MAX_TRACED_ROWS)]

    def _has_default_features(self) -> bool:
        features = self.inputs.features
        if features.is_image_input:
            return False
        default_features = build_default_features(self.inputs.config.hyperparameters)
        columns = self.inputs.sample_columns
        return features.columns == default_features.columns and np.array_equal(
            features.of(columns), default_features.of(columns)
        )

    @contextmanager
    def _explain_storage_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The user's code, or skops, may raise anything.
            if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
                raise
            raise LgdataError(
                f"{self.inputs.model.name} cannot be stored without pickle, so no run was saved: "
                f"{summarize_error(error)}. Give it the methods save(directory) and "
                "load(directory) for all of its state, or use only scikit-learn objects and "
                "module-level functions."
            ) from error
