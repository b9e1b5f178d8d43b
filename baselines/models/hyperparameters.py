"""The hyperparameters, with the bounds and the help text of each that a user can override.

To add one, declare its field with `_declare_option`, and add its keyword argument to `train`. Its
flag, its validation and its entry in `train`'s docstring derive from the field. The CLI imports
this module for `--help`, so it must import nothing slow.
"""

from dataclasses import dataclass, field, fields
from typing import Any, get_args

from lgdata.errors import Argument, LgdataError

SCHEDULES = ("paper", "fast")
_MAX_EPOCHS = 10**7


@dataclass(frozen=True)
class HyperparameterOption:
    """A field of `Hyperparameters`, as a keyword argument and a flag."""

    name: str
    value_type: type
    default: object
    description: str
    bounds: tuple[float, float] | None  # Inclusive.
    flag_aliases: tuple[str, ...]

    def validate_value(self, value: Any) -> None:
        if self.bounds is None:
            return
        minimum, maximum = self.bounds
        if not minimum <= value <= maximum:
            raise LgdataError(
                t"{Argument(self.name)} should be from {minimum:g} to {maximum:g}, not {value}."
            )


def _declare_option(
    description: str,
    bounds: tuple[float, float] | None = None,
    *,
    default: object = None,
    flag_aliases: tuple[str, ...] = (),
) -> Any:
    """Return a field that users can override, within the inclusive `bounds`."""
    metadata = {"description": description, "bounds": bounds, "flag_aliases": flag_aliases}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Hyperparameters:
    """The hyperparameters of a training. None marks one that does not apply to the model.

    Attributes:
        schedule: `"paper"` or `"fast"`: the schedule that these are the defaults of.
        min_steps: A small dataset gets more epochs, to reach this many optimizer steps.
        points: The mesh indices of the landmarks to use instead of the paper's 20.
        side: The image size in pixels, for a model that takes images.
        columns: The names of the columns to use as inputs, instead of the paper's features.
        concatenate: `columns` are one (n, k) input, and not one input each. lgdata sets it.
        column_sizes: The length of each custom list column in `columns`. lgdata sets it.
        freeze: The names of the layers that training does not change.
        options: The hyperparameters of a custom module, augmentation, loss, optimizer or scheduler.
    """

    schedule: str
    seed: int = _declare_option(
        "Seed of the initial weights, the row order, noise and dropout.", (0, 2**31 - 1), default=0
    )
    epochs: int | None = _declare_option(
        "Maximum number of epochs. For xgboost, trees per gaze component.", (1, _MAX_EPOCHS)
    )
    learning_rate: float | None = _declare_option(
        "Peak learning rate.", (1e-30, 1e30), flag_aliases=("--lr",)
    )
    batch_size: int | None = _declare_option("Rows per optimizer step.", (2, 10**9))
    weight_decay: float | None = _declare_option("Weight decay of AdamW.", (0, 1e6))
    dropout: float | None = _declare_option("Dropout probability.", (0, 0.999))
    # With None, the learning rate follows a one-cycle schedule.
    plateau_patience: int | None = _declare_option(
        "Epochs without improvement before the learning rate is halved.", (1, _MAX_EPOCHS)
    )
    patience: int | None = _declare_option(
        "Epochs without improvement before early stopping.", (1, _MAX_EPOCHS)
    )
    whiten: bool | None = _declare_option("Decorrelate and scale the inputs.")
    noise: float | None = _declare_option(
        "Standard deviation of the input noise, in pixels.", (0, 1e3)
    )
    slope_weight: float | None = _declare_option(
        "For mirror, the weight of a penalty on shrinkage toward the mean gaze.", (0, 1e6)
    )
    mesh: bool | None = _declare_option("For mirror, use the mesh column if the data has it.")
    max_depth: int | None = _declare_option("For xgboost, the maximum depth of a tree.", (1, 64))
    max_bin: int | None = _declare_option("For xgboost, histogram bins per feature.", (2, 65_536))
    subsample: float | None = _declare_option(
        "For xgboost, the fraction of rows and of features per tree.", (1e-9, 1)
    )
    min_steps: int | None = None
    eyes: bool | None = _declare_option("For mirror, use the eyeballs column if the data has it.")
    points: list[int] | None = None
    side: int | None = None
    columns: list[str] | None = None
    concatenate: bool | None = None
    column_sizes: dict[str, int] | None = None
    freeze: list[str] | None = None
    options: dict[str, Any] | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the values that apply and that a user can set, with `options` among them."""
        omitted_names = ("points", "concatenate", "column_sizes", "options")
        values = {name: value for name, value in vars(self).items() if name not in omitted_names}
        applicable_values = {name: value for name, value in values.items() if value is not None}
        return applicable_values | (self.options or {})


def _get_value_type(annotation: Any) -> type:
    """Return `T` if `annotation` is `T` or `T | None`."""
    return (get_args(annotation) or [annotation])[0]


HYPERPARAMETER_OPTIONS = {
    dataclass_field.name: HyperparameterOption(
        dataclass_field.name,
        _get_value_type(dataclass_field.type),
        dataclass_field.default,
        **dataclass_field.metadata,
    )
    for dataclass_field in fields(Hyperparameters)
    if dataclass_field.metadata
}


def document_options() -> str:
    """Return an indented docstring line for each of `HYPERPARAMETER_OPTIONS`."""
    return "".join(
        f"    {option.name}: {option.description}\n" for option in HYPERPARAMETER_OPTIONS.values()
    )


Hyperparameters.__doc__ = (Hyperparameters.__doc__ or "") + document_options()
