"""Training XGBoost: one independent ensemble per gaze component."""

import re
import shutil
from pathlib import Path

import numpy as np
import xgboost

from lgdata.baselines.models.regressors import load_xgboost_regressor
from lgdata.baselines.records import TREES_FILE, EpochMetrics, NetworkInterface
from lgdata.baselines.training.checkpoints import Checkpoint, TrainingState
from lgdata.baselines.training.inputs import ComputeResources, TrainingInputs
from lgdata.concurrency.cpus import get_cpu_count
from lgdata.concurrency.progress import create_progress_bar
from lgdata.errors import Argument, LgdataError
from lgdata.geometry.directions import angular_error, normalize_vectors

_CHECKPOINT_INTERVAL_ROUNDS = 100
_MIN_GPU_ROWS = 15_000  # Below this, initializing the GPU takes longer than it saves.
_ROWS_PER_THREAD = 2_000
_RELOAD_TOLERANCE = 1e-4  # Of each component of the gaze. A GPU sums the trees in another order.


class XGBoostTrainer:
    parameter_count: int | None = None
    interface: NetworkInterface | None = None
    library = f"xgboost {xgboost.__version__}"

    def __init__(self, inputs: TrainingInputs, resources: ComputeResources) -> None:
        hyperparameters = inputs.config.hyperparameters
        train_table = inputs.train_table
        self.hyperparameters = hyperparameters
        self.validation_table = inputs.validation_table
        default_thread_count = min(1 + len(train_table) // _ROWS_PER_THREAD, get_cpu_count())
        thread_count = resources.thread_count or default_thread_count
        self.train_matrix = xgboost.QuantileDMatrix(
            train_table.features,
            normalize_vectors(train_table.gaze),
            max_bin=hyperparameters.max_bin,
            nthread=thread_count,
        )
        self.validation_matrix = xgboost.DMatrix(self.validation_table.features, nthread=1)
        self.booster_parameters = {
            "objective": "reg:squarederror",
            "tree_method": "hist",
            "multi_strategy": "one_output_per_tree",
            "learning_rate": hyperparameters.learning_rate,
            "max_depth": hyperparameters.max_depth,
            "max_bin": hyperparameters.max_bin,
            "subsample": hyperparameters.subsample,
            "colsample_bytree": hyperparameters.subsample,
            "nthread": thread_count,
            "seed": hyperparameters.seed,
            "seed_per_iteration": True,
            "device": _resolve_device(resources.device, len(train_table)),
        }
        initial_trees = None
        if inputs.initial_run:
            initial_trees = bytearray((inputs.initial_run.folder / TREES_FILE).read_bytes())
        self.booster = self._create_booster(initial_trees)
        self.history: list[EpochMetrics] = []

    def fit_model(self, checkpoint: Checkpoint) -> float:
        state = checkpoint.load_state()
        if state:
            self.booster = self._create_booster(bytearray(state.blobs["trees"]))
            self.history = state.history
        round_count = self.hyperparameters.epochs
        progress_bar = create_progress_bar(
            "xgboost", round_count, "rounds", initial=len(self.history)
        )
        with progress_bar:
            for round_index in range(len(self.history), round_count or 0):
                self.booster.update(self.train_matrix, round_index)
                error = self._compute_validation_error()
                if not np.isfinite(error):
                    raise LgdataError(
                        t"The loss diverged, and no model was saved. "
                        t"Lower {Argument('learning_rate')}."
                    )
                self.history.append(EpochMetrics(None, error, self.hyperparameters.learning_rate))
                if len(self.history) % _CHECKPOINT_INTERVAL_ROUNDS == 0:
                    blobs = {"trees": bytes(self.booster.save_raw())}
                    checkpoint.save_state(TrainingState(len(self.history), blobs, self.history))
                progress_bar.set_postfix_str(f"validation {error:.2f} deg", refresh=False)
                progress_bar.update()
        return self.history[-1].validation

    def save_model(self, output_directory: Path) -> None:
        """Write the trees to `output_directory`, reload them, and compare on validation rows."""
        trees_path = output_directory / TREES_FILE
        trees_path.write_bytes(self.booster.save_raw())
        expected = self.booster.predict(self.validation_matrix)
        actual = load_xgboost_regressor(trees_path)(self.validation_table.features)
        if not np.allclose(actual, expected, rtol=0, atol=_RELOAD_TOLERANCE):
            raise LgdataError(
                f"The trees predict differently when they are reloaded from {TREES_FILE}, "
                "so no run was saved."
            )

    def _compute_validation_error(self) -> float:
        """Return the mean angular error in degrees on the validation rows."""
        with np.errstate(all="ignore"):
            predicted_gaze = self.booster.predict(self.validation_matrix)
            return float(angular_error(predicted_gaze, self.validation_table.gaze).mean())

    def _create_booster(self, serialized_trees: bytearray | None) -> xgboost.Booster:
        cached_matrices = [self.train_matrix, self.validation_matrix]
        return xgboost.Booster(self.booster_parameters, cached_matrices, serialized_trees)


def _resolve_device(device: str | None, row_count: int) -> str:
    """Validate `device`, and return it. None selects a GPU if `row_count` is large enough."""
    has_gpu = bool(xgboost.build_info()["USE_CUDA"] and shutil.which("nvidia-smi"))
    if device is None:
        return "cuda" if has_gpu and row_count >= _MIN_GPU_ROWS else "cpu"
    if device != "cpu" and not (has_gpu and re.fullmatch(r"cuda(:\d+)?", device)):
        raise LgdataError(f"There is no device {device!r} for XGBoost. Use cpu.")
    return device
