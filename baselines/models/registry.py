"""Finding a model: a module of `builtin`, a package's entry point, or a user's own object."""

import copy
import pkgutil
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from lgdata.baselines.models import builtin
from lgdata.baselines.models.callbacks import CALLBACK_NAMES
from lgdata.baselines.models.definition import Estimator, Model, parse_names
from lgdata.baselines.models.points import parse_landmark_indices
from lgdata.errors import LgdataError
from lgdata.identity.plugins import Registry

_MODELS = Registry(
    "lgdata.models",
    "model",
    {
        module.name: f"{builtin.__name__}.{module.name}:MODEL"
        for module in pkgutil.iter_modules(builtin.__path__)
    },
)
PAPER_MODELS = ("xgboost", "holistic", "siamese")

#: A callable is a torch module, its class, or a function that returns one.
ModelArgument = str | Model | Estimator | Callable[..., Any]


def list_model_names() -> list[str]:
    """Return the names of the built-in models and of those that installed packages register."""
    return _MODELS.list_names()


def configure_model(
    model: ModelArgument, arguments: Mapping[str, Any]
) -> tuple[Model, dict[str, Any]]:
    """Apply keyword `arguments` of `train` to `model`.

    Returns:
        The definition with the callbacks in `arguments`, and the others as parsed overrides for
        `Model.resolve_hyperparameters`.
    """
    overrides = {name: value for name, value in arguments.items() if value is not None}
    callbacks = {name: overrides.pop(name) for name in CALLBACK_NAMES & overrides.keys()}
    parsers = {"points": parse_landmark_indices, "columns": parse_names, "freeze": parse_names}
    overrides |= {name: parsers[name](overrides[name]) for name in parsers.keys() & overrides}
    definition = find_model(model)
    return replace(definition, **callbacks) if callbacks else definition, overrides


def find_model(model: ModelArgument) -> Model:
    """Return the definition of `model`: a name, a `Model`, a torch module or an estimator."""
    is_plugin = isinstance(model, str) and model not in _MODELS.builtins
    return _convert_to_model(_MODELS.resolve_object(model), str(model) if is_plugin else None)


def is_builtin_model(model: Model) -> bool:
    return model.name in _MODELS.builtins and model is find_model(model.name)


def has_builtin_network(model: Model) -> bool:
    """Return True if `model` is a built-in one, apart from any callbacks for its training."""
    without_callbacks = replace(model, augment=None, loss=None, optimizer=None, scheduler=None)
    return model.name in _MODELS.builtins and without_callbacks == find_model(model.name)


def _convert_to_model(candidate: object, entry_point_name: str | None = None) -> Model:
    if isinstance(candidate, Model):
        if not re.fullmatch(r"\w[\w.-]*", candidate.name):  # It becomes a directory name.
            raise LgdataError(
                f"A model's name should be letters and digits, not {candidate.name!r}."
            )
        # A run is loaded by its model's name, which must therefore be the entry point's.
        return replace(candidate, name=entry_point_name) if entry_point_name else candidate
    if not (hasattr(candidate, "fit") and hasattr(candidate, "predict")):
        if callable(candidate):
            return Model(entry_point_name or _get_module_name(candidate), module=candidate)
        raise LgdataError(
            "A model should be a name, a lgdata.Model, a torch module, or an object with fit and "
            f"predict, not {candidate!r}."
        )
    if isinstance(candidate, type):
        return Model(entry_point_name or candidate.__name__, estimator=candidate)
    name = entry_point_name or type(candidate).__name__
    return Model(name, estimator=partial(copy.deepcopy, candidate))


def _get_module_name(module: Callable[..., Any]) -> str:
    function = module.func if isinstance(module, partial) else module
    name = getattr(function, "__name__", type(function).__name__)
    return name if name.isidentifier() else "network"  # A lambda has no name.
