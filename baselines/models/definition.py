"""The definition of a model: its features, its regressor and its default hyperparameters."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Protocol

import numpy as np

from lgdata.baselines.models import callbacks
from lgdata.baselines.models.column_features import build_column_features, check_input_columns
from lgdata.baselines.models.features import (
    COLUMN_SHAPES,
    IMAGE_FEATURES,
    Features,
    build_global_features,
)
from lgdata.baselines.models.hyperparameters import HYPERPARAMETER_OPTIONS, SCHEDULES
from lgdata.baselines.models.hyperparameters import Hyperparameters as Hyperparameters
from lgdata.baselines.models.modules import create_module, resolve_module_inputs
from lgdata.errors import Argument, LgdataError

if TYPE_CHECKING:
    from torch import nn


class Estimator(Protocol):
    """A scikit-learn style regressor from (n, k) features to (n, 3) gaze of any length."""

    def fit(self, features: np.ndarray, gaze: np.ndarray, /) -> object: ...

    def predict(self, features: np.ndarray, /) -> np.ndarray: ...


def build_default_features(hyperparameters: Hyperparameters) -> Features:
    """Return the inputs that `hyperparameters` name: images, columns, or the paper's f_G."""
    if hyperparameters.side:
        return IMAGE_FEATURES
    if not hyperparameters.columns:
        return build_global_features(hyperparameters.points)
    list_shapes = {name: (size,) for name, size in (hyperparameters.column_sizes or {}).items()}
    shapes = {name: (COLUMN_SHAPES | list_shapes).get(name, ()) for name in hyperparameters.columns}
    return build_column_features(shapes, hyperparameters.concatenate is not False)


_EMPTY_SCHEDULES = (Hyperparameters("paper"),)
_MODULE_DEFAULTS = Hyperparameters(
    "paper", epochs=30, learning_rate=1e-3, batch_size=64, weight_decay=0.01
)
_MODULE_SCHEDULES = (_MODULE_DEFAULTS, replace(_MODULE_DEFAULTS, schedule="fast", epochs=8))


@dataclass(frozen=True)
class Model:
    """A model's definition. It has exactly one of `module`, `network`, `estimator` and `trees`.

    The keyword parameters of `module`, `augment`, `loss`, `optimizer` and `scheduler` are
    hyperparameters, which `train` takes by name and records. Those named `seed`, `epochs`,
    `batch_size`, `learning_rate` or `lr`, and `weight_decay` receive the training's own values.

    Attributes:
        name: The name in tables and in `run.json`.
        schedules: The default `Hyperparameters` of each schedule. The first also serves a schedule
            that is not listed.
        features: Maps the hyperparameters to the `Features` that are the inputs. The default is
            `columns`, or else the paper's 40 global features.
        network: Maps the features and the hyperparameters to a torch module, which takes one
            tensor for each of `features.blocks` and returns (n, 3) gaze of any length.
        estimator: Returns an unfitted object with `fit` and `predict`.
        trees: Use XGBoost's gradient-boosted trees, configured by the hyperparameters.
        module: A torch module's class, a function that returns one, or an instance, of which each
            training gets a copy. It returns (n, 3) gaze of any length.
        columns: The names of the input columns. For `module`, the default is the names of the
            parameters of `forward`.
        augment: Maps a training batch's `inputs` and (n, 3) `gaze` to new ones. `inputs` is a dict
            of tensors by name, or one tensor if the network takes one (n, k) input.
        loss: Maps the (n, 3) output and the (n, 3) unit gaze to a scalar. The default is the mean
            angular error.
        optimizer: Maps the trainable parameters, or the module if its first parameter is named
            `module`, to a torch optimizer. The default is AdamW.
        scheduler: Maps the optimizer to a torch scheduler. It is stepped after each batch if it has
            a `total_steps` parameter, and otherwise after each epoch. The default is one-cycle.
    """

    name: str
    schedules: tuple[Hyperparameters, ...] = _EMPTY_SCHEDULES
    features: Callable[[Hyperparameters], Features] = build_default_features
    network: Callable[[Features, Hyperparameters], "nn.Module"] | None = None
    estimator: Callable[[], Estimator] | None = None
    trees: bool = False
    _: KW_ONLY
    module: Callable[..., Any] | None = None
    columns: Sequence[str] | None = None
    augment: Callable[..., Any] | None = None
    loss: Callable[..., Any] | None = None
    optimizer: Callable[..., Any] | None = None
    scheduler: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        definitions = (self.module, self.network, self.estimator, self.trees or None)
        type_count = sum(definition is not None for definition in definitions)
        if type_count != 1:
            raise LgdataError(
                f"The model {self.name!r} needs exactly one of module=, network=, estimator= and "
                f"trees=True, and has {type_count}."
            )
        for role, function in self.callables.items():
            if self.model_type != "network":
                raise LgdataError(
                    f"`{role}` applies only to a network, and {self.name} is not one."
                )
            if not callable(function):
                raise LgdataError(
                    f"`{role}` should be a class or a function, not a {type(function).__name__}."
                )

    @property
    def model_type(self) -> Literal["network", "estimator", "trees"]:
        if self.trees:
            return "trees"
        return "network" if self.estimator is None else "estimator"

    @property
    def callables(self) -> dict[str, Callable[..., Any]]:
        """The user's callables that take hyperparameters by name, by field name."""
        values = {role: getattr(self, role) for role in callbacks.POSITIONAL_COUNTS}
        return {role: function for role, function in values.items() if function is not None}

    @property
    def has_default_features(self) -> bool:
        return self.features is build_default_features

    def build_features(self, hyperparameters: Hyperparameters) -> Features:
        features = self.features(hyperparameters)
        check_input_columns(features.columns)
        return features

    def build_network(self, features: Features, hyperparameters: Hyperparameters) -> "nn.Module":
        """Return a new torch module that takes `features`."""
        if self.module is not None:
            return create_module(self.name, self.module, hyperparameters)
        assert self.network
        with callbacks.translate_user_errors(f"Building {self.name}"):
            return copy.deepcopy(self.network(features, hyperparameters))

    def resolve_hyperparameters(self, schedule: str, overrides: dict[str, Any]) -> Hyperparameters:
        """Return the defaults for `schedule`, updated with the `overrides` that are not None."""
        defaults = self._get_defaults(schedule)
        overrides = {name: value for name, value in overrides.items() if value is not None}
        option_names = {
            name
            for role, function in self.callables.items()
            for name in callbacks.get_keyword_defaults(role, function)
        } - {*callbacks.SHARED_PARAMETERS, callbacks.TOTAL_STEPS_PARAMETER}
        option_names |= set(defaults.options or ())
        option_values = {
            name: overrides.pop(name) for name in sorted(option_names & set(overrides))
        }
        applicable_names = self._list_applicable_names(defaults)
        for name, value in overrides.items():
            if name not in applicable_names:
                raise LgdataError(
                    t"{Argument(name)} does not apply to {self.name} on the {schedule} schedule. "
                    t"These do: {', '.join(sorted(applicable_names | option_names))}."
                )
            if name in HYPERPARAMETER_OPTIONS:
                HYPERPARAMETER_OPTIONS[name].validate_value(value)
        if "epochs" in overrides:
            overrides["min_steps"] = None
        options = callbacks.resolve_options(
            self.callables, (defaults.options or {}) | option_values
        )
        return self._resolve_inputs(replace(defaults, **overrides, options=options or None))

    def _get_defaults(self, schedule: str) -> Hyperparameters:
        if schedule not in SCHEDULES:
            raise LgdataError(f"There is no schedule {schedule!r}. Choose paper or fast.")
        schedules = self.schedules
        if self.module is not None and schedules == _EMPTY_SCHEDULES:
            schedules = _MODULE_SCHEDULES
        matching = (defaults for defaults in schedules if defaults.schedule == schedule)
        defaults = next(matching, schedules[0])
        if self.columns:
            defaults = replace(defaults, columns=parse_names(self.columns))
        if self.scheduler:
            defaults = replace(defaults, plateau_patience=None)
        if self.optimizer is None:
            return defaults
        # A custom optimizer keeps its own defaults, and has only the parameters that it declares.
        values: dict[str, Any] = {"learning_rate": None, "weight_decay": None}
        for name, default in callbacks.get_keyword_defaults("optimizer", self.optimizer).items():
            field_name = callbacks.SHARED_PARAMETERS.get(name)
            if field_name in values:
                is_number = isinstance(default, int | float)
                values[field_name] = float(default) if is_number else getattr(defaults, field_name)
        return replace(defaults, **values)

    def _list_applicable_names(self, defaults: Hyperparameters) -> set[str]:
        names = {name for name, value in vars(defaults).items() if value is not None}
        names -= {"schedule", "options"}
        if not defaults.side:  # Any model that does not take images can take other landmarks.
            names.add("points")
        if self.has_default_features:
            names.add("columns")
        if self.model_type == "network":
            names.add("freeze")
        if self.module is not None:
            names |= {"epochs", "batch_size", "patience"}
            if self.scheduler is None:
                names.add("plateau_patience")
        return names

    def _resolve_inputs(self, hyperparameters: Hyperparameters) -> Hyperparameters:
        """Return `hyperparameters` with the input columns that `module` takes, validated."""
        if self.module is not None and self.has_default_features:
            hyperparameters = resolve_module_inputs(self.name, self.module, hyperparameters)
        columns = hyperparameters.columns
        check_input_columns(columns or ())
        if columns and not self.has_default_features:
            raise LgdataError(f"The model {self.name!r} has both columns= and features=.")
        for name in ("points", "noise"):
            if (columns or hyperparameters.side) and getattr(hyperparameters, name):
                raise LgdataError(
                    t"{Argument(name)} does not apply to {self.name}, which takes whole columns: "
                    t"{', '.join(columns or ['image'])}."
                )
        return hyperparameters


def parse_names(names: str | Sequence[str] | None) -> list[str] | None:
    """Return the unique items of `names`, which may be comma-separated text."""
    items = names.split(",") if isinstance(names, str) else names or ()
    return list(dict.fromkeys(filter(None, (str(item).strip() for item in items)))) or None


#: The hyperparameters that the paper's two networks share.
PAPER_NETWORK_DEFAULTS = Hyperparameters(
    "paper", epochs=200, batch_size=64, weight_decay=1e-4, dropout=0.1, patience=15, noise=0.0
)

FAST_NETWORK_DEFAULTS = Hyperparameters(
    "fast", batch_size=256, weight_decay=0.01, dropout=0.0, whiten=True, noise=0.0
)
