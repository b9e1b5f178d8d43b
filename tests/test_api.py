"""The Python API and the command line offer the same commands and arguments."""

import ast
import inspect
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lgdata
from lgdata.cli import main
from lgdata.errors import Argument, FileError, render_message
from tests.helpers import PROJECT_DIRECTORY, run_cli_expecting_error

LINKED_PACKAGES = ("baselines", "cards", "loaders")
FUNCTIONS = [name for name in lgdata.__all__ if inspect.isfunction(getattr(lgdata, name))]


def test_every_command_has_exported_function():
    commands = {name.replace("-", "_") for name in main.commands} - {"import"}
    assert commands | {"import_csv"} <= set(FUNCTIONS)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_exported_function_documents_every_parameter(name):
    function = getattr(lgdata, name)
    for parameter in inspect.signature(function).parameters.values():
        # Only the hyperparameters of a user's own module have no fixed names.
        assert parameter.kind is not parameter.VAR_KEYWORD or name == "train"
        assert re.search(rf"^ +{parameter.name}: ", function.__doc__, re.M)


def test_exported_class_signatures_can_be_inspected():
    """A name that is imported only for the type checker must be quoted."""
    classes = filter(inspect.isclass, (getattr(lgdata, name) for name in lgdata.__all__))
    for exported_class in classes:
        for _, method in inspect.getmembers(exported_class, inspect.isfunction):
            assert inspect.signature(method)


def test_api_reference_lists_every_export():
    page = (PROJECT_DIRECTORY / "docs/api.md").read_text()
    assert [name for name in lgdata.__all__ if not re.search(rf"`{name}\b", page)] == []


def test_error_names_keyword_in_python_and_flag_in_cli(synthetic_dataset):
    with pytest.raises(lgdata.LgdataError, match="`max_depth` should be from 1 to 64"):
        lgdata.train("xgboost", synthetic_dataset, "run", max_depth=99999999999)
    stderr = run_cli_expecting_error(
        "train xgboost --out run --max-depth 99999999999", synthetic_dataset
    )
    assert "--max-depth should be from 1 to 64" in stderr


def test_ambiguous_arguments_are_rejected(synthetic_dataset):
    with pytest.raises(TypeError, match="size"):
        lgdata.build("synthetic", size=10)
    assert "set by --limit" in run_cli_expecting_error("build synthetic --option size=10")
    assert "--seed is given 2 times" in run_cli_expecting_error(
        "train xgboost --out run --seed 0 --seed 1", synthetic_dataset
    )


def test_flags_are_keyword_arguments_except_documented_ones():
    exceptions = set()
    for name, command in main.commands.items():
        function = getattr(lgdata, "import_csv" if name == "import" else name.replace("-", "_"))
        keywords = inspect.signature(function).parameters
        exceptions |= {option.opts[0] for option in command.params if option.name not in keywords}
    slurm_flags = {"--jobs", "--partition", "--time", "--sbatch"}
    assert exceptions == {"--json", "--option", "--out", *slurm_flags}


def test_error_keeps_backticks_in_file_name():
    assert "`out`.csv" in run_cli_expecting_error("import gaze360 `out`.csv")


def test_messages_name_parameters_through_argument_objects():
    """A parameter in plain backticks would be shown as a keyword in the CLI too."""
    flags = {option.name for command in main.commands.values() for option in command.params}
    pattern = re.compile(rf"`({'|'.join(flags - {'mesh', 'image', 'model'})})[`=]")
    statements = [
        (path, node)
        for package in ("lgdata", *LINKED_PACKAGES)
        for path in (PROJECT_DIRECTORY / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Raise | ast.Assign | ast.Return | ast.Call)
    ]
    assert statements
    matches = {f"{path}:{n.lineno}" for path, n in statements if pattern.search(ast.unparse(n))}
    assert matches == set()


def test_checkout_without_symlinks_imports_linked_packages():
    ignore = shutil.ignore_patterns("__pycache__", "*.onnx", "*.safetensors")
    for name in ("lgdata", *LINKED_PACKAGES):
        shutil.copytree(PROJECT_DIRECTORY / name, name, symlinks=True, ignore=ignore)
    for name in LINKED_PACKAGES:  # As git writes a link with core.symlinks=false.
        Path("lgdata", name).unlink()
        Path("lgdata", name).write_text(f"../{name}")
    script = f"""
import importlib, sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
for name in {LINKED_PACKAGES}:
    print(importlib.import_module("lgdata." + name).__file__)
"""
    module_paths = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert module_paths == [str(Path(name, "__init__.py").resolve()) for name in LINKED_PACKAGES]


def test_error_keeps_arguments_and_cause_through_pickle():
    error = FileError("labels.csv", t"has {1234:,} rows. Pass {Argument('overwrite', True)}.")
    restored = pickle.loads(pickle.dumps(error))
    assert str(restored) == "labels.csv: has 1,234 rows. Pass `overwrite=True`."
    assert render_message(restored, lambda argument: f"--{argument.name}").endswith("--overwrite.")


@pytest.mark.parametrize(("package", "other"), [("tests", "benchmarks"), ("benchmarks", "tests")])
def test_tests_and_benchmarks_do_not_import_each_other(package, other):
    for path in (PROJECT_DIRECTORY / package).rglob("*.py"):
        assert not re.search(rf"^ *(from|import) {other}\b", path.read_text(), re.M), path
