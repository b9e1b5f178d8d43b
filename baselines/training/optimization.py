"""The optimizer of a network with its learning rate schedule: lgdata's, or a user's."""

import warnings
from collections.abc import Sequence

import torch
from torch import nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lgdata.baselines.models.callbacks import (
    TOTAL_STEPS_PARAMETER,
    get_keyword_defaults,
    list_parameters,
    select_keywords,
    translate_user_errors,
)
from lgdata.baselines.models.definition import Hyperparameters, Model
from lgdata.baselines.training.schedules import (
    compute_one_cycle_factor,
    compute_plateau_learning_rate,
)
from lgdata.errors import LgdataError

DEFAULT_LEARNING_RATE = 1e-3


def create_optimizer(
    model: Model, network: nn.Module, hyperparameters: Hyperparameters
) -> torch.optim.Optimizer:
    """Return the optimizer of `model`, by default AdamW, for the trainable part of `network`."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    if not parameters:
        raise LgdataError(f"{model.name} has no trainable parameter.")
    if model.optimizer is None:
        return create_default_optimizer(parameters, hyperparameters)
    takes_module = any(first.name == "module" for first in list_parameters(model.optimizer)[:1])
    with translate_user_errors("The optimizer"):
        keywords = select_keywords("optimizer", model.optimizer, hyperparameters)
        optimizer = model.optimizer(network if takes_module else parameters, **keywords)
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise LgdataError(f"The optimizer should return a torch Optimizer, not {optimizer!r}.")
    return optimizer


def create_default_optimizer(
    parameters: Sequence[torch.Tensor], hyperparameters: Hyperparameters
) -> torch.optim.Optimizer:
    return torch.optim.AdamW(
        parameters,
        hyperparameters.learning_rate or DEFAULT_LEARNING_RATE,
        weight_decay=hyperparameters.weight_decay or 0,
        fused=True,
    )


class LearningRateSchedule:
    """Sets the learning rate of each parameter group of `optimizer`.

    Its state is a function of the validation errors so far, so a checkpoint need not store it.
    """

    def __init__(
        self,
        model: Model,
        optimizer: torch.optim.Optimizer,
        hyperparameters: Hyperparameters,
        steps_per_epoch: int,
    ) -> None:
        self._optimizer = optimizer
        self._plateau_patience = hyperparameters.plateau_patience
        self._steps_per_epoch = steps_per_epoch
        self._total_steps = steps_per_epoch * (hyperparameters.epochs or 1)
        self._peak_rates = [group["lr"] for group in optimizer.param_groups]
        self._errors: list[float] = []
        self._plateau_factor = 1.0
        self._scheduler = None
        self._is_stepped_per_batch = False
        if model.scheduler:
            keywords = select_keywords("scheduler", model.scheduler, hyperparameters)
            if TOTAL_STEPS_PARAMETER in get_keyword_defaults("scheduler", model.scheduler):
                self._is_stepped_per_batch = True
                keywords[TOTAL_STEPS_PARAMETER] = self._total_steps
            with translate_user_errors("The scheduler"):
                self._scheduler = model.scheduler(optimizer, **keywords)
            if not hasattr(self._scheduler, "step"):
                raise LgdataError(
                    f"The scheduler should return a torch LRScheduler, not {self._scheduler!r}."
                )

    def start_step(self, step_index: int) -> None:
        """Set the learning rates for the step at `step_index` of the current epoch."""
        completed_steps = len(self._errors) * self._steps_per_epoch + step_index
        if self._scheduler:
            if self._is_stepped_per_batch and completed_steps:
                self._step_scheduler()
            return
        factor = self._plateau_factor
        if not self._plateau_patience:
            factor = compute_one_cycle_factor((completed_steps + 0.5) / self._total_steps)
        for group, peak_rate in zip(self._optimizer.param_groups, self._peak_rates, strict=True):
            group["lr"] = peak_rate * factor

    def finish_epoch(self, validation_error: float) -> None:
        self._errors.append(validation_error)
        self._plateau_factor = compute_plateau_learning_rate(
            self._errors, 1, self._plateau_patience
        )
        if self._scheduler and not self._is_stepped_per_batch:
            self._step_scheduler()

    def replay_epochs(self, validation_errors: Sequence[float]) -> None:
        """Advance a new schedule past the epochs with `validation_errors`."""
        with warnings.catch_warnings(action="ignore"):  # torch expects optimizer steps in between.
            for error in validation_errors:
                for step_index in range(self._steps_per_epoch if self._is_stepped_per_batch else 0):
                    self.start_step(step_index)
                self.finish_epoch(error)

    def _step_scheduler(self) -> None:
        assert self._scheduler
        metrics = self._errors[-1:] if isinstance(self._scheduler, ReduceLROnPlateau) else []
        with translate_user_errors("The scheduler"):
            self._scheduler.step(*metrics)
