"""Flags, keyword arguments and bounds that derive from the fields of `Hyperparameters`."""

import inspect
import re
import subprocess
import sys

import pytest

import lgdata
from lgdata.baselines.models.hyperparameters import HYPERPARAMETER_OPTIONS
from tests.helpers import run_cli, run_cli_expecting_error


@pytest.mark.parametrize("name", HYPERPARAMETER_OPTIONS)
def test_hyperparameter_is_a_documented_keyword_argument_and_flag(name):
    assert (
        inspect.signature(lgdata.train).parameters[name].default
        == HYPERPARAMETER_OPTIONS[name].default
    )
    assert f"\n    {name}: {HYPERPARAMETER_OPTIONS[name].description}" in lgdata.train.__doc__
    assert re.search(rf"^  --{name.replace('_', '-')}[ ,]", run_cli("train --help").stdout, re.M)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "xgboost --lr 0.5 --max-depth 2 --max-bin 8 --subsample 0.5 --seed 7",
            {"learning_rate": 0.5, "max_depth": 2, "max_bin": 8, "subsample": 0.5, "seed": 7},
        ),
        (
            "mirror --no-mesh --no-whiten --batch-size 99 --noise 0 --slope-weight 0.5",
            {"mesh": False, "whiten": False, "batch_size": 99, "noise": 0, "slope_weight": 0.5},
        ),
    ],
)
def test_flags_reach_the_run_record(synthetic_dataset, arguments, expected):
    run_cli(f"train {arguments} --epochs 1 --out run", synthetic_dataset)
    hyperparameters = lgdata.load_run("run").task.hyperparameters
    assert {name: getattr(hyperparameters, name) for name in expected} == expected


@pytest.mark.parametrize("arguments", ["--dropout 1", "--batch-size 1", "--noise nan", "--seed -1"])
def test_value_out_of_bounds_names_its_flag(arguments):
    stderr = run_cli_expecting_error(f"train siamese data --out run {arguments}")
    assert f"{arguments.split()[0]} should be from" in stderr


def test_cli_imports_no_numerical_library():
    script = "import sys, lgdata.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "lgdata.baselines.models.hyperparameters" in modules
    assert "numpy" not in modules


@pytest.mark.parametrize("type_arguments", [{}, {"estimator": object, "trees": True}])
def test_model_requires_exactly_one_model_type(type_arguments):
    with pytest.raises(
        lgdata.LgdataError, match="exactly one of module=, network=, estimator= and trees"
    ):
        lgdata.Model("mine", **type_arguments)
