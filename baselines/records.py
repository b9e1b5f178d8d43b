"""`run.json`: the schema of a run's record. Every field name is a stored JSON key."""

from dataclasses import dataclass, field
from pathlib import Path

from lgdata.baselines.models.definition import Hyperparameters
from lgdata.io.files import check_relative_paths, read_json
from lgdata.licences import Licence
from lgdata.recipes import Recipe
from lgdata.source import Option

FORMAT_VERSION = 2
RUN_RECORD_FILE = "run.json"
WEIGHTS_FILE = "weights.safetensors"
TREES_FILE = "model.ubj"
NETWORK_ONNX_FILE = "network.onnx"  # Maps features to gaze of any length.
#: Maps a table's columns to unit gaze. In format 1, it has the interface of `NETWORK_ONNX_FILE`.
STANDALONE_ONNX_FILE = "model.onnx"


@dataclass(frozen=True)
class DatasetProvenance:
    """A dataset that a run was trained on."""

    name: str
    digest: str
    recipe: Recipe
    options: dict[str, Option]
    licence: str
    terms: Licence | None = None  # Format 1 has only the name.
    #: For imported weights, whose rows are unknown (no digest): the splits they were fitted on.
    splits: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TrainingConfig:
    """The inputs that determine a run's result."""

    model: str
    hyperparameters: Hyperparameters
    data: list[DatasetProvenance]
    fold: int | None = None  # The index of the held-out subject group, in sorted order.
    init: str | None = None  # A digest of the run that initialized this one.
    inherited: list[DatasetProvenance] = field(default_factory=list)  # That run's datasets.
    held_out: str | None = None  # Format 1 has the held-out subject's name in place of `fold`.

    @property
    def recipe(self) -> Recipe:
        return self.data[0].recipe

    @property
    def has_unknown_data(self) -> bool:
        """Whether neither the rows nor the splits of a training dataset are known."""
        sources = [*self.data, *self.inherited]
        return any(not source.digest and not source.splits for source in sources)

    @property
    def is_leave_one_out(self) -> bool:
        """Whether training used every split, minus one subject."""
        return self.fold is not None or self.held_out is not None


@dataclass(frozen=True)
class EpochMetrics:
    """Mean angular errors in degrees. Only a network records a training error."""

    train: float | None
    validation: float
    learning_rate: float | None


@dataclass(frozen=True)
class NetworkInterface:
    """What a network takes, so that its ONNX files can run without its definition."""

    #: The features follow from the hyperparameters. Otherwise only `model.onnx` computes them.
    has_default_features: bool
    columns: list[str]
    non_nullable_columns: list[str]  # NaN in one of these makes the torch network return NaN.
    is_builtin_network: bool = False  # A custom model may differ from it only in its training.


@dataclass(frozen=True)
class RunRecord:
    """How a run was trained, with its metrics and the checksums of its files."""

    format_version: int
    task: TrainingConfig
    parameters: int | None
    rows: dict[str, int]
    mean_gaze: list[float] | None  # Of the training rows: the constant baseline.
    validation_error: float | None  # Degrees. Imported weights have none.
    curve: list[EpochMetrics]
    libraries: list[str]
    files: dict[str, str]  # SHA-256 of every file except the record
    #: Covers the whole task and the whole model, its code included. None before lgdata 0.4.
    cache_key: str | None = field(default=None, kw_only=True)
    #: The model is a user's or a plugin's, even if it has the name of a built-in one.
    custom_model: bool = field(default=False, kw_only=True)
    interface: NetworkInterface | None = field(default=None, kw_only=True)
    #: The name of the weights file, for a run from `import-run`.
    imported_from: str | None = field(default=None, kw_only=True)


def read_run_record(path: Path) -> RunRecord:
    record = read_json(path, RunRecord, FORMAT_VERSION)
    check_relative_paths(path, record.files)
    return record
