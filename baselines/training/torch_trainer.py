"""Training a torch network, as in the paper's section II-B4."""

import copy
import logging
import math
import random
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from lgdata.baselines.feature_table import FeatureTable
from lgdata.baselines.models.callbacks import translate_user_errors
from lgdata.baselines.models.layers import fit_whitening
from lgdata.baselines.models.registry import has_builtin_network, is_builtin_model
from lgdata.baselines.models.regressors import get_inference_batch_size
from lgdata.baselines.records import WEIGHTS_FILE, EpochMetrics, NetworkInterface
from lgdata.baselines.runs import Run
from lgdata.baselines.training.checkpoints import Checkpoint, TrainingState
from lgdata.baselines.training.compiled_step import CompiledStep, flatten_tensors
from lgdata.baselines.training.export import export_network
from lgdata.baselines.training.forward_pass import ForwardPass
from lgdata.baselines.training.freezing import enter_training_mode, freeze_layers
from lgdata.baselines.training.inputs import ComputeResources, TrainingInputs, get_architecture
from lgdata.baselines.training.losses import compute_angular_loss
from lgdata.baselines.training.null_inputs import find_non_nullable_columns
from lgdata.baselines.training.optimization import (
    LearningRateSchedule,
    create_default_optimizer,
    create_optimizer,
)
from lgdata.baselines.training.sample_columns import sample_indices
from lgdata.baselines.training.schedules import should_stop_early
from lgdata.baselines.training.torch_state import (
    restore_optimizer,
    serialize_optimizer,
    serialize_tensors,
)
from lgdata.baselines.warning_labels import suppress_warnings
from lgdata.concurrency.prefetch import prefetch_map
from lgdata.concurrency.progress import create_progress_bar
from lgdata.errors import Argument, LgdataError, Message
from lgdata.geometry.directions import normalize_vectors
from lgdata.identity import compute_cache_key

log = logging.getLogger(__name__)

_CHECKPOINT_INTERVAL_SECONDS = 2
_EARLY_EXPORT_SECONDS = 60
_MIN_COMPILED_STEPS = 1500  # Compiling takes as long as it saves in about 1,000 steps.
_MIN_MULTITHREADED_FLOPS = 10**8  # Of a batch's forward pass: about 2 ms on one core.
_MAX_WHITENING_ROWS = 100_000
_MAX_WHITENING_VALUES = 2**23  # Each takes about 30 bytes of temporary memory.
_EPOCH_SEED_STRIDE = 1_000_003
_PREFETCH_THREAD_COUNT = 4
_MAX_VERIFICATION_IMAGES = 8
_RELOAD_CHECK_ROW_COUNT = 32
_RELOAD_TOLERANCE = 1e-5  # Absolute and relative, of each component of the network's output.


class TorchTrainer:
    library = f"torch {torch.__version__}"

    def __init__(self, inputs: TrainingInputs, resources: ComputeResources) -> None:
        model = inputs.model
        self.inputs = inputs
        self.hyperparameters = inputs.config.hyperparameters
        self.features = inputs.features
        self.forward_pass = ForwardPass(model, self.features, self.hyperparameters)
        self.epoch_count = self.hyperparameters.epochs or 1
        # For lgdata's MLPs, kernel launches and thread synchronization exceed the arithmetic.
        self.is_small_network = model.module is None and not self.features.is_image_input
        self.device = resolve_device(resources.device or ("cpu" if self.is_small_network else None))
        self.thread_count = resources.thread_count or (1 if self.is_small_network else None)
        batch_size = self.hyperparameters.batch_size or len(inputs.train_table)
        # BatchNorm cannot train on one row, so a single last row joins the previous batch.
        self.batch_starts = range(batch_size, len(inputs.train_table) - 1, batch_size)
        with self._configure_runtime():
            _seed_generators(self.hyperparameters.seed)
            self.network = self._initialize_network()
            # A network that cannot be stored should fail before its training, not after.
            self._verify_weights(serialize_tensors(self.network.state_dict()))
            non_nullable_columns = find_non_nullable_columns(
                inputs, lambda values: self._predict_rows(self.network, values).cpu().numpy()
            )
            if self.thread_count is None and self._is_batch_small(batch_size):
                self.thread_count = 1
        self.interface: NetworkInterface | None = NetworkInterface(
            model.has_default_features,
            list(self.features.columns),
            non_nullable_columns,
            has_builtin_network(model),
        )
        parameters = list(self.network.parameters())
        self.parameter_count: int | None = sum(parameter.numel() for parameter in parameters)
        self.parameters = [parameter for parameter in parameters if parameter.requires_grad]
        self.flat_weights = None
        if is_builtin_model(model) and self.parameters:
            self.flat_weights = flatten_tensors(self.parameters)
            self.optimizer = create_default_optimizer([self.flat_weights], self.hyperparameters)
        else:
            self.optimizer = create_optimizer(model, self.network, self.hyperparameters)
        self.schedule = LearningRateSchedule(
            model, self.optimizer, self.hyperparameters, len(self.batch_starts) + 1
        )
        self.best_weights = copy.deepcopy(self.network.state_dict())
        self.history: list[EpochMetrics] = []
        self.compiled_step: CompiledStep | None = None

    def fit_model(self, checkpoint: Checkpoint) -> float:
        self._restore_checkpoint(checkpoint)
        last_checkpoint_time = -math.inf
        errors = [metrics.validation for metrics in self.history]
        patience = self.hyperparameters.patience
        progress_bar = create_progress_bar(
            self.inputs.config.model, self.epoch_count, "epochs", initial=len(errors)
        )
        start_time = time.monotonic()
        with progress_bar, self._configure_runtime():
            self.compiled_step = self._compile_step()
            while len(errors) < self.epoch_count and not should_stop_early(errors, patience):
                train_error = self._train_epoch()
                validation_error = self._compute_validation_error()
                self._check_finite(train_error + validation_error)
                errors.append(validation_error)
                last_learning_rate = float(self.optimizer.param_groups[0]["lr"])
                self.history.append(EpochMetrics(train_error, validation_error, last_learning_rate))
                self.schedule.finish_epoch(validation_error)
                if validation_error == self._select_saved_error(errors):
                    self.best_weights = copy.deepcopy(self.network.state_dict())
                if time.monotonic() - last_checkpoint_time > _CHECKPOINT_INTERVAL_SECONDS:
                    self._save_checkpoint(checkpoint)
                    last_checkpoint_time = time.monotonic()
                if len(errors) == 1:
                    self._check_export_early(time.monotonic() - start_time)
                progress_bar.set_postfix_str(
                    f"validation {validation_error:.2f} deg", refresh=False
                )
                progress_bar.update()
        return self._select_saved_error(errors)

    def save_model(self, output_directory: Path) -> None:
        """Write the selected epoch to `output_directory`, as safetensors and as ONNX."""
        self.network.load_state_dict(self.best_weights)
        weights_path = output_directory / WEIGHTS_FILE
        weights_path.write_bytes(serialize_tensors(self.best_weights))
        with self._configure_runtime():
            self._verify_weights(weights_path.read_bytes())
        self._export_network(output_directory)

    def _is_batch_small(self, batch_size: int) -> bool:
        """Return True if threads would gain little on `batch_size` rows.

        On a busy machine, their synchronization makes such a training many times slower.
        """
        if self.features.is_image_input:
            return False
        feature_values, _ = next(self._load_batches(self.inputs.train_table, [np.array([0, 0])]))
        self.network.eval()
        # Gradients stay enabled, or a transformer runs as one operator, which is not counted.
        with FlopCounterMode(display=False) as counter:
            self.forward_pass.predict_gaze(self.network, self.features.split(feature_values))
        flops_per_row = counter.get_total_flops() / len(feature_values)
        return flops_per_row * batch_size < _MIN_MULTITHREADED_FLOPS

    def _compile_step(self) -> CompiledStep | None:
        """Return the compiled step of a built-in MLP, if the training is long enough to gain.

        That depends only on the configuration, so that a resumed training makes the same choice.
        """
        patience = self.hyperparameters.patience
        expected_epochs = min(self.epoch_count, 2 * patience) if patience else self.epoch_count
        is_long = expected_epochs * len(self.batch_starts) >= _MIN_COMPILED_STEPS
        is_supported = self.is_small_network and self.device.type == "cpu"
        if self.flat_weights is None or not (is_long and is_supported):
            return None
        self._enter_training_mode()
        batches = [np.arange(self.batch_starts.step)]
        feature_values, gaze = next(self._load_batches(self.inputs.train_table, batches))
        inputs = self.features.split(feature_values)
        step = CompiledStep(self.network, self.flat_weights, self.forward_pass, inputs, gaze)
        if not step.is_verified:
            log.warning("OpenVINO's gradients differ from torch's, so torch trains, more slowly.")
        return step if step.is_verified else None

    def _enter_training_mode(self) -> None:
        # A few subjects would otherwise replace the statistics of the initial run.
        enter_training_mode(self.network, freeze_all_statistics=bool(self.inputs.initial_run))

    def _check_export_early(self, epoch_seconds: float) -> None:
        """Export a custom network now, if a failure after its last epoch would waste much time."""
        remaining_seconds = epoch_seconds * (self.epoch_count - 1)
        if remaining_seconds > _EARLY_EXPORT_SECONDS and not has_builtin_network(self.inputs.model):
            with tempfile.TemporaryDirectory() as directory, suppress_warnings():
                self._export_network(Path(directory))

    def _export_network(self, output_directory: Path) -> None:
        columns = self.inputs.sample_columns
        if self.features.is_image_input:
            images = self.inputs.validation_table.features
            indices = sample_indices(len(images), _MAX_VERIFICATION_IMAGES)
            columns = {"image": np.asarray(images[indices])}
        network = copy.deepcopy(self.network).cpu().eval()
        model = self.inputs.model
        architecture_key = None
        # A custom network may have constants that vary with the seed. An image network is large.
        if self.is_small_network and has_builtin_network(model):
            architecture = get_architecture(self.hyperparameters)
            architecture_key = compute_cache_key(model.name, architecture)
        export_network(
            network, model.name, self.features, columns, output_directory, architecture_key
        )

    def _select_saved_error(self, validation_errors: list[float]) -> float:
        """Return the one of `validation_errors` whose epoch is saved.

        That is the best epoch, or the last of a one-cycle schedule, which converges at its end.
        """
        is_one_cycle = not (self.hyperparameters.patience or self.hyperparameters.plateau_patience)
        return validation_errors[-1] if is_one_cycle else min(validation_errors)

    def _train_epoch(self) -> float:
        """Train for one epoch, and return the mean angular error in degrees."""
        table = self.inputs.train_table
        # Seeding each epoch makes a resumed training identical to an uninterrupted one.
        seed = self.hyperparameters.seed * _EPOCH_SEED_STRIDE + len(self.history) + 1
        _seed_generators(seed)
        if self.compiled_step:
            self.compiled_step.set_seed(seed)
        batches = np.split(torch.randperm(len(table)).numpy(), self.batch_starts)
        self._enter_training_mode()
        total_error = torch.zeros((), device=self.device)
        total_loss = torch.zeros((), device=self.device)
        for step_index, (feature_values, gaze) in enumerate(self._load_batches(table, batches)):
            self.schedule.start_step(step_index)
            loss, error = self._train_step(*self.forward_pass.augment_batch(feature_values, gaze))
            total_error += error * len(gaze)
            total_loss += loss
            if step_index == 0:  # Reading a value waits for the GPU, so not at every step.
                self._check_finite(total_loss.item(), is_first_step=not self.history)
        self._check_finite(total_loss.item())
        return math.degrees(total_error.item() / len(table))

    def _train_step(self, inputs: list[Tensor], true_gaze: Tensor) -> tuple[Tensor, Tensor]:
        """Take one optimizer step. Return the loss, and the mean angular error in radians."""
        if self.compiled_step and len(true_gaze) == self.compiled_step.row_count:
            loss, error = self.compiled_step.compute_gradient(inputs, true_gaze)
            self.optimizer.step()
            return loss, error
        predicted_gaze = self.forward_pass.predict_gaze(self.network, inputs)
        loss, error = self.forward_pass.compute_losses(predicted_gaze, true_gaze)
        with translate_user_errors(f"The optimizer step of {self.inputs.model.name}"):
            if self.flat_weights is None:
                self.network.zero_grad()
                loss.backward()
            else:
                gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
                self.flat_weights.grad = torch.cat([gradient.flatten() for gradient in gradients])
            self.optimizer.step()
        return loss.detach(), error

    def _check_finite(self, loss: float, is_first_step: bool = False) -> None:
        if math.isfinite(loss):
            return
        if is_first_step:
            raise LgdataError(
                f"The loss of {self.inputs.model.name} is {loss} before any weight has changed, so "
                "the learning rate is not the cause. Check `forward`, the loss and the "
                "augmentation for a division by zero, an invalid logarithm or a null input."
            )
        learning_rate = self.hyperparameters.learning_rate
        advice: Message = "Try a lower learning rate"
        if learning_rate:
            advice = t"Try a {Argument('learning_rate')} below {learning_rate:g}"
        if not is_builtin_model(self.inputs.model):
            advice = t"{advice}, and check `forward` and the loss for an infinite or NaN gradient"
        raise LgdataError(
            t"The loss diverged in epoch {len(self.history) + 1}. No model was saved. {advice}."
        )

    @torch.no_grad()
    def _predict_rows(self, network: nn.Module, feature_values: np.ndarray) -> Tensor:
        """Return the (n, 3) output of `network` in evaluation mode."""
        inputs = self.features.split(torch.tensor(np.asarray(feature_values), device=self.device))
        return self.forward_pass.predict_gaze(network.eval(), inputs)

    def _verify_weights(self, blob: bytes) -> None:
        """Load safetensors `blob` into a new network, and compare outputs on validation rows."""
        batch = self.inputs.validation_table.features[:_RELOAD_CHECK_ROW_COUNT]
        expected = self._predict_rows(self.network, batch)
        reloaded = self.inputs.model.build_network(self.features, self.hyperparameters)
        with translate_user_errors(f"Reloading the weights of {self.inputs.model.name}"):
            reloaded.load_state_dict(load(blob))
        actual = self._predict_rows(reloaded.to(self.device), batch)
        tolerance = _RELOAD_TOLERANCE
        if not torch.allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True):
            raise LgdataError(
                f"The network {self.inputs.model.name} predicts differently when it is reloaded "
                f"from {WEIGHTS_FILE}, so no run was saved. Keep all of its state in parameters "
                "and persistent buffers, and make it deterministic in evaluation mode."
            )

    def _initialize_network(self) -> nn.Module:
        """Build the network, fit its whitening, and load the initial run's weights, if any."""
        network = self.inputs.model.build_network(self.features, self.hyperparameters)
        values = self.inputs.train_table.features
        if self.hyperparameters.whiten:
            max_row_count = min(_MAX_WHITENING_ROWS, _MAX_WHITENING_VALUES // self.features.width)
            stride = len(values) // max_row_count + 1
            fit_whitening(network, self.features.split(torch.from_numpy(values[::stride])))
        network.to(self.device)
        self._predict_rows(network, values[:2])  # This materializes any lazy layer.
        if self.inputs.initial_run:
            self._load_initial_weights(network, self.inputs.initial_run)
        freeze_layers(network, self.hyperparameters.freeze or ())
        return network

    def _load_initial_weights(self, network: nn.Module, initial_run: Run) -> None:
        weights = initial_run.load_weights()
        expected_shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        for name, tensor in weights.items():
            if expected_shapes.get(name) != tensor.shape:
                raise LgdataError(
                    t"The run in {Argument('init')} has the weight {name!r} of shape "
                    t"{tuple(tensor.shape)}, which this {self.inputs.model.name} does not."
                )
        network.load_state_dict(weights, strict=False)

    @contextmanager
    def _configure_runtime(self) -> Iterator[None]:
        """Set torch's thread count, and afterwards restore it and the global random states."""
        previous_thread_count = torch.get_num_threads()
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        torch.set_num_threads(self.thread_count or previous_thread_count)
        try:
            # For small matrix products, oneDNN's overhead exceeds its gain.
            with torch.backends.mkldnn.flags(
                enabled=not self.is_small_network, allow_tf32=None, fp32_precision=None
            ):
                yield
        finally:
            torch.set_num_threads(previous_thread_count)
            random.setstate(python_state)
            np.random.set_state(numpy_state)

    def _load_batches(
        self, table: FeatureTable, batches: list[np.ndarray]
    ) -> Iterator[list[Tensor]]:
        """Yield the features and the unit gaze of `table` for each index array in `batches`."""
        gaze = normalize_vectors(table.gaze)

        def load_batch(row_indices: np.ndarray) -> list[Tensor]:
            arrays = (np.asarray(table.features[row_indices]), gaze[row_indices])
            return [torch.from_numpy(array).to(self.device) for array in arrays]

        if self.features.is_image_input:
            return prefetch_map(load_batch, batches, _PREFETCH_THREAD_COUNT)
        return map(load_batch, batches)

    @torch.no_grad()
    def _compute_validation_error(self) -> float:
        """Return the mean angular error in degrees on the validation rows."""
        self.network.eval()
        table = self.inputs.validation_table
        batch_size = get_inference_batch_size(self.features)
        batches = np.split(np.arange(len(table)), range(batch_size, len(table), batch_size))
        batch_errors = []
        for feature_values, true_gaze in self._load_batches(table, batches):
            inputs = self.features.split(feature_values)
            predicted_gaze = self.forward_pass.predict_gaze(self.network, inputs)
            mean_error = compute_angular_loss(predicted_gaze, true_gaze).item()
            batch_errors.append(mean_error * len(true_gaze))
        return math.degrees(sum(batch_errors) / len(table))

    def _save_checkpoint(self, checkpoint: Checkpoint) -> None:
        blobs = {
            "weights": serialize_tensors(self.network.state_dict()),
            "best_weights": serialize_tensors(self.best_weights),
            "optimizer": serialize_optimizer(self.optimizer),
        }
        checkpoint.save_state(TrainingState(len(self.history), blobs, self.history))

    def _restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.load_state()
        if state is None:
            return
        self.network.load_state_dict(load(state.blobs["weights"]))
        self.best_weights = load(state.blobs["best_weights"])
        self.schedule.replay_epochs([metrics.validation for metrics in state.history])
        restore_optimizer(self.optimizer, state.blobs["optimizer"])
        self.history = state.history


def _seed_generators(seed: int) -> None:
    """Pass `seed` to each global generator that a user's module or augmentation may use."""
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


def resolve_device(device: str | None) -> torch.device:
    """Validate `device`, and return it. None selects a GPU if there is one."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    device_type, _, index_text = device.partition(":")
    index_text = index_text or "0"
    if device_type == "cuda":
        device_count = torch.cuda.device_count()
    else:
        device_count = 1 if device_type == "cpu" else 0
    if not index_text.isdecimal() or int(index_text) >= device_count:
        raise LgdataError(
            f"There is no device {device!r}. Use cpu, or one of "
            f"{torch.cuda.device_count()} CUDA devices."
        )
    return torch.device(device)
