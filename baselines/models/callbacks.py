"""Calling a user's module factory, augmentation, loss, optimizer and scheduler.

Their keyword parameters are the user's own hyperparameters, which are passed by name.
"""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lgdata.baselines.models.hyperparameters import Hyperparameters
from lgdata.errors import LgdataError

#: The number of positional arguments that lgdata passes to each callable of a `Model`.
POSITIONAL_COUNTS = {"module": 0, "augment": 2, "loss": 2, "optimizer": 1, "scheduler": 1}
#: The callables that customize the training of any network.
CALLBACK_NAMES = frozenset(POSITIONAL_COUNTS) - {"module"}
#: The parameters that receive a field of `Hyperparameters`, with that field's name.
SHARED_PARAMETERS = {
    "seed": "seed",
    "epochs": "epochs",
    "batch_size": "batch_size",
    "learning_rate": "learning_rate",
    "lr": "learning_rate",
    "weight_decay": "weight_decay",
}
TOTAL_STEPS_PARAMETER = "total_steps"
NO_DEFAULT = inspect.Parameter.empty


def list_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # A function that is implemented in C.
        return []


def get_keyword_defaults(role: str, function: Callable[..., Any]) -> dict[str, Any]:
    """Return the default, or `NO_DEFAULT`, of each parameter that `function` takes by name.

    `role` is a key of `POSITIONAL_COUNTS`.
    """
    return {
        parameter.name: parameter.default
        for parameter in list_parameters(function)[POSITIONAL_COUNTS[role] :]
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    }


def select_keywords(
    role: str, function: Callable[..., Any], hyperparameters: Hyperparameters
) -> dict[str, Any]:
    """Return the values of `hyperparameters` that `function` has a parameter for."""
    shared_values = {
        name: getattr(hyperparameters, field_name)
        for name, field_name in SHARED_PARAMETERS.items()
        if getattr(hyperparameters, field_name) is not None
    }
    values = shared_values | (hyperparameters.options or {})
    return {name: values[name] for name in get_keyword_defaults(role, function) if name in values}


def resolve_options(
    callables: Mapping[str, Callable[..., Any]], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the own hyperparameters of `callables`, by role: `values`, and the other defaults."""
    options = {name: _convert_value(name, value) for name, value in values.items()}
    for role, function in callables.items():
        for name, default in get_keyword_defaults(role, function).items():
            if name in values or name in SHARED_PARAMETERS or name == TOTAL_STEPS_PARAMETER:
                continue
            if default is NO_DEFAULT:
                raise LgdataError(
                    f"The {role} has the parameter {name!r} with no default. Pass it as a keyword "
                    "argument of `train`."
                )
            # The defaults of torch's optimizers and schedulers are mostly implementation flags.
            if role in ("optimizer", "scheduler") or not _is_json_value(default):
                continue
            if options.setdefault(name, default) != default:
                raise LgdataError(
                    f"The hyperparameter {name!r} has the defaults {options[name]!r} and "
                    f"{default!r}. Rename the parameter of the {role}."
                )
    return options


@contextmanager
def translate_user_errors(description: str) -> Iterator[None]:
    """Turn an exception from user code into an error that starts with `description`."""
    try:
        yield
    except LgdataError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        raise LgdataError(f"{description} raised {type(error).__name__}: {first_line}") from error


def _convert_value(name: str, value: Any) -> Any:
    """Return the hyperparameter `value` in built-in types, which `run.json` can record."""
    converted = value.tolist() if hasattr(value, "tolist") else value
    if not _is_json_value(converted):
        raise LgdataError(
            f"The hyperparameter {name!r} should be a finite number, a string, a boolean or a list "
            f"of those, not {value!r}. Bind any other value with functools.partial."
        )
    return converted


def _is_json_value(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_json_value, value))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)
