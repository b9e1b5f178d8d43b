"""A user's plain torch module: instantiating it, and matching columns to its `forward`."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from lgdata.baselines.models.callbacks import (
    list_parameters,
    select_keywords,
    translate_user_errors,
)
from lgdata.baselines.models.features import COLUMN_SHAPES
from lgdata.baselines.models.hyperparameters import Hyperparameters
from lgdata.errors import Argument, LgdataError, require_extra

if TYPE_CHECKING:
    from torch import nn

_IMAGE_SIZE_PX = 224


def is_module_instance(candidate: object) -> bool:
    return not isinstance(candidate, type) and hasattr(candidate, "state_dict")


def create_module(
    name: str, module: Callable[..., Any], hyperparameters: Hyperparameters
) -> nn.Module:
    """Return a new network from `module`, the instance, class or factory of the model `name`."""
    require_extra("baselines", "torch")
    from torch import nn

    with translate_user_errors(f"Building {name}"):
        network = module
        if not is_module_instance(module):
            network = module(**select_keywords("module", module, hyperparameters))
        if not isinstance(network, nn.Module):
            raise LgdataError(
                f"{name} should return a torch.nn.Module, and returned a {type(network).__name__}."
            )
        # Even a factory may return layers that outlive it, which training must not modify.
        return copy.deepcopy(network)


def resolve_module_inputs(
    name: str, module: Callable[..., Any], hyperparameters: Hyperparameters
) -> Hyperparameters:
    """Return `hyperparameters` with the `columns` and `concatenate` that `forward` needs."""
    parameters = [
        parameter
        for parameter in list_parameters(create_module(name, module, hyperparameters).forward)
        if parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
    ]
    columns = hyperparameters.columns
    known_names = {*COLUMN_SHAPES, "image", *(columns or ())}
    is_variadic = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    names = [
        parameter.name
        for parameter in parameters
        if parameter.kind is not parameter.VAR_POSITIONAL
        and (parameter.default is parameter.empty or parameter.name in known_names)
    ]
    is_anonymous = len(names) <= 1 and known_names.isdisjoint(names)
    if columns is None:
        if is_anonymous:
            return hyperparameters
        columns = names
    elif set(columns) <= set(names):
        columns = sorted(columns, key=names.index)
    if "image" in columns:
        if len(columns) > 1:
            raise LgdataError(f"{name} cannot take 'image' together with other columns.")
        return replace(hyperparameters, columns=None, side=hyperparameters.side or _IMAGE_SIZE_PX)
    for parameter_name, column in zip(names, columns, strict=False):
        if parameter_name in known_names and parameter_name != column:
            raise LgdataError(
                t"The parameter {parameter_name!r} of {name}.forward would receive the column "
                t"{column!r}. Make {Argument('columns')} match the parameters."
            )
    return replace(hyperparameters, columns=columns, concatenate=is_anonymous and not is_variadic)
