"""A network's forward pass and loss, with validation of what user code returns."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lgdata.baselines.models.callbacks import select_keywords, translate_user_errors
from lgdata.baselines.models.definition import Hyperparameters, Model
from lgdata.baselines.models.features import Features
from lgdata.baselines.training.losses import compute_angular_loss, compute_shrinkage_penalty
from lgdata.errors import LgdataError
from lgdata.geometry.normalization import NORMALIZED_SIZE_PX


class ForwardPass:
    def __init__(self, model: Model, features: Features, hyperparameters: Hyperparameters) -> None:
        self._model = model
        self._features = features
        self._hyperparameters = hyperparameters
        self._keywords = {
            role: select_keywords(role, function, hyperparameters)
            for role, function in model.callables.items()
        }

    def augment_batch(self, feature_values: Tensor, gaze: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the network's inputs for (n, k) `feature_values`, and (n, 3) unit `gaze`."""
        if self._hyperparameters.noise:
            noise_std = self._hyperparameters.noise / NORMALIZED_SIZE_PX
            feature_values += torch.randn_like(feature_values) * noise_std
        inputs = self._features.split(feature_values)
        if self._model.augment is None:
            return inputs, gaze
        names = list(self._features.blocks)
        is_named = self._features.has_named_inputs
        argument = dict(zip(names, inputs, strict=True)) if is_named else inputs[0]
        with translate_user_errors("The augmentation"):
            result = self._model.augment(argument, gaze, **self._keywords["augment"])
        match result:
            case (dict() as by_name, Tensor() as gaze) if is_named and set(by_name) == set(names):
                inputs = [by_name[name] for name in names]
            case (Tensor() as tensor, Tensor() as gaze) if not is_named:
                inputs = [tensor]
            case _:
                expected = f"a dict with the keys {', '.join(names)}" if is_named else "a tensor"
                raise LgdataError(
                    f"The augmentation should return (inputs, gaze): {expected}, and a tensor."
                )
        if gaze.shape != (len(inputs[0]), 3):
            raise LgdataError(
                f"The augmentation should return gaze of shape ({len(inputs[0])}, 3), and "
                f"returned {_describe_value(gaze)}."
            )
        return inputs, nn.functional.normalize(gaze.float())

    def predict_gaze(self, network: nn.Module, inputs: Sequence[Tensor]) -> Tensor:
        """Return the (n, 3) output of `network` for `inputs`."""
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in inputs)
        with translate_user_errors(f"{self._model.name}.forward, on inputs of shape {shapes},"):
            gaze = network(*inputs)
        if not isinstance(gaze, Tensor) or gaze.shape != (len(inputs[0]), 3):
            raise LgdataError(
                f"{self._model.name}.forward should return gaze vectors of shape "
                f"({len(inputs[0])}, 3), and returned {_describe_value(gaze)}. For angles, return "
                "-(cos(pitch) sin(yaw), sin(pitch), cos(pitch) cos(yaw))."
            )
        return gaze

    def compute_losses(self, predicted_gaze: Tensor, true_gaze: Tensor) -> tuple[Tensor, Tensor]:
        """Return the loss to minimize, and the mean angular error in radians."""
        angular_loss = compute_angular_loss(predicted_gaze, true_gaze)
        loss = angular_loss
        if self._model.loss:
            with translate_user_errors("The loss"):
                loss = self._model.loss(predicted_gaze, true_gaze, **self._keywords["loss"])
            if not isinstance(loss, Tensor) or loss.numel() != 1:
                raise LgdataError(
                    f"The loss should return a scalar tensor, and returned {_describe_value(loss)}."
                )
            loss = loss.squeeze()
        if self._hyperparameters.slope_weight:
            penalty = compute_shrinkage_penalty(predicted_gaze, true_gaze)
            loss = loss + self._hyperparameters.slope_weight * penalty
        return loss, angular_loss.detach()


def _describe_value(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"the shape {tuple(value.shape)}"
    return f"a {type(value).__name__}"
