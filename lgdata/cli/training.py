"""The `train` command, and the options that other commands share with it."""

from collections.abc import Callable
from typing import Any

import click

import lgdata
from lgdata.baselines.models.hyperparameters import (
    HYPERPARAMETER_OPTIONS,
    SCHEDULES,
    HyperparameterOption,
)
from lgdata.cli.group import PATH, main

crops_option = click.option(
    "--crops", multiple=True, help="For resnet18: a dataset's face crops, from `lgdata crops`."
)

_SHARED_HYPERPARAMETERS = ("epochs", "seed")  # `reproduce` takes only these.


def _create_option(option: HyperparameterOption) -> Callable[..., Any]:
    flag = option.name.replace("_", "-")
    declaration = f"--{flag}/--no-{flag}" if option.value_type is bool else f"--{flag}"
    return click.option(
        declaration,
        *option.flag_aliases,
        type=option.value_type,
        default=option.default,
        help=option.description,
    )


def _add_hyperparameter_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(HYPERPARAMETER_OPTIONS.values()):
        if option.name not in _SHARED_HYPERPARAMETERS:
            command = _create_option(option)(command)
    return command


def add_training_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--schedule", type=click.Choice(SCHEDULES), default="paper"),
        *(_create_option(HYPERPARAMETER_OPTIONS[name]) for name in _SHARED_HYPERPARAMETERS),
        click.option(
            "--points", help="Names and mesh indices, such as eyes,1,9.  [default: paper]"
        ),
        crops_option,
        click.option("--device", help="cpu, cuda or cuda:N.  [default: chosen per model]"),
        click.option("--overwrite", is_flag=True, help="Replace a finished run."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@main.command()
@click.argument("model")
@click.argument("datasets", nargs=-1, required=True, metavar="DATASET...")
@click.option("--out", type=PATH, required=True, help="The run directory.")
@add_training_options
@click.option("--init", help="A run of this model to fine-tune, such as pretrained.")
@click.option("--freeze", help="Layers that do not change, such as left,right.")
@click.option("--columns", help="Input columns, such as landmarks,head_yaw, instead of features.")
@click.option("--threads", type=int, help="CPU threads.  [default: chosen per model]")
@_add_hyperparameter_options
def train(**options: Any) -> None:
    """Train a model on local directories or Hub ids.

    MODEL is xgboost, holistic, siamese, mirror, resnet18, or one that a package registers.
    The defaults are the paper's. Interrupted training resumes from its last checkpoint.
    DATASET is DIRECTORY[:CONFIG] or OWNER/NAME[:CONFIG][@TAG].
    """
    run = lgdata.train(**options)
    click.echo(f"Validation error {run.validation_error:.2f} degrees. Saved in {options['out']}")
