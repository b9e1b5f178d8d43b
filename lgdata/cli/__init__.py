"""The command line: thin wrappers around the functions that `lgdata` exports."""

from lgdata.cli import datasets, evaluation, experiments, eye_training, prediction, training
from lgdata.cli.group import main

__all__ = [
    "datasets",
    "evaluation",
    "experiments",
    "eye_training",
    "main",
    "prediction",
    "training",
]
