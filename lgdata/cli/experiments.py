"""The commands that repeat and extend the paper's experiments."""

import re
import shlex
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

import lgdata
from lgdata.cli.evaluation import filter_option, frame_option
from lgdata.cli.group import PATH, POSITIVE_INT, main, print_result
from lgdata.cli.training import add_training_options, train

_MIN_DEMO_IMAGES = 100
_NON_VARIANT_OPTIONS = ("out", "overwrite", "crops", "device", "threads", "init")


def _split_name(argument: str, parameter: click.Parameter) -> tuple[str, str]:
    name, _, value = argument.partition("=")
    if not name or not value:
        raise click.BadParameter(f"expected {parameter.metavar}, not {argument!r}.")
    return name, value


def _collect_unique[T](pairs: list[tuple[str, T]]) -> dict[str, T]:
    values: dict[str, T] = {}
    for name, value in pairs:
        if name in values:
            raise click.BadParameter(f"the name {name!r} is given twice.")
        values[name] = value
    return values


def _parse_datasets(
    _context: click.Context, parameter: click.Parameter, arguments: tuple[str, ...]
) -> list[str] | dict[str, str]:
    """Return `arguments`, by name if any has one. The others then take their directory's name."""
    # A directory's own name may contain "=", and may be followed by ":CONFIG".
    paths = [Path(re.sub(r":[\w-]+$", "", argument)) for argument in arguments]
    is_named = ["=" in str(path) and not path.exists() for path in paths]
    if not any(is_named):
        return list(arguments)
    return _collect_unique(
        [
            _split_name(argument, parameter) if has_name else (Path(argument).name, argument)
            for argument, has_name in zip(arguments, is_named, strict=True)
        ]
    )


def _parse_unions(
    _context: click.Context, parameter: click.Parameter, arguments: tuple[str, ...]
) -> dict[str, list[str]]:
    pairs = [_split_name(argument, parameter) for argument in arguments]
    return _collect_unique(
        [(name, re.split(r"\s*,\s*", members.strip(", "))) for name, members in pairs]
    )


def _parse_entries(
    _context: click.Context, parameter: click.Parameter, arguments: tuple[str, ...]
) -> dict[str, list[str | dict[str, str]]]:
    entries: dict[str, list[str | dict[str, str]]] = {}
    for argument in arguments:
        name, value = _split_name(argument, parameter)
        name, _, dataset_name = name.partition("@")
        entries.setdefault(name, []).append({dataset_name: value} if dataset_name else value)
    return entries


def _parse_variants(
    _context: click.Context, _parameter: click.Parameter, arguments: tuple[str, ...]
) -> dict[str, dict[str, Any]]:
    """Return the keyword arguments of `train` that the flags in each of `arguments` stand for."""
    options = [
        option
        for option in train.params
        if isinstance(option, click.Option) and option.name not in _NON_VARIANT_OPTIONS
    ]
    parser = click.Command("variant", params=[*options], add_help_option=False)
    variants = []
    for argument in arguments:
        match = re.fullmatch(r"(.+?)=\s*(-.*)?", argument)  # The name may contain "=".
        if not match:
            raise click.BadParameter(
                f"expected NAME=FLAGS, such as 'noisy=--noise 1' or 'full=', not {argument!r}."
            )
        try:
            context = parser.make_context("variant", shlex.split(match[2] or ""))
        except click.UsageError as error:
            raise click.BadParameter(f"{match[1]}: {error.format_message()}") from error
        except ValueError as error:
            raise click.BadParameter(f"{match[1]}: {error}") from error
        changes = {
            name: value
            for name, value in context.params.items()
            if context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        }
        variants.append((match[1], changes))
    return _collect_unique(variants)


@main.command()
@click.argument("datasets", nargs=-1, metavar="[NAME=]DATASET...", callback=_parse_datasets)
@click.option(
    "--out", type=PATH, required=True, help="A directory for the runs, tables and figures."
)
@click.option(
    "--models",
    multiple=True,
    metavar="NAME,NAME",
    help="[default: the paper's three, and mirror]",
)
@click.option(
    "--test-only",
    multiple=True,
    metavar="[NAME=]DATASET",
    callback=_parse_datasets,
    help="A further dataset to test on, and not to train on.",
)
@click.option(
    "--union",
    multiple=True,
    metavar="NAME=DATASET,DATASET",
    callback=_parse_unions,
    help="Also train each model on these datasets together.",
)
@click.option(
    "--entry",
    multiple=True,
    metavar="NAME[@DATASET]=RUN",
    callback=_parse_entries,
    help="A further row: a finished run or a predictions file. Repeat NAME for several.",
)
@click.option(
    "--variant",
    multiple=True,
    metavar="NAME=FLAGS",
    callback=_parse_variants,
    help="A variant of the first model, with flags of train. The first is the reference.",
)
@filter_option
@frame_option
@click.option("--split", help="The split to score in each test-only dataset, or all.")
@click.option(
    "--seeds", type=POSITIVE_INT, default=1, help="Train each model with this many seeds."
)
@click.option(
    "--leave-one-out", is_flag=True, help="Also run leave-one-subject-out cross-validation."
)
@click.option(
    "--repeats", type=POSITIVE_INT, default=100, help="Permutations per group, for Figure 6."
)
@add_training_options
def reproduce(models: tuple[str, ...], **options: Any) -> None:
    """Train every model on every dataset, and write the tables and figures of a results section.

    --test-only, --union, --entry and --variant may be repeated.
    """
    print_result(lgdata.reproduce(models=",".join(models), **options))


@main.command("import-run")
@click.argument("weights", type=PATH, metavar="WEIGHTS.pth")
@click.option("--out", type=PATH, required=True, help="The run directory.")
@click.option(
    "--trained-on",
    multiple=True,
    metavar="DATASET",
    help="For a network that you trained with the authors' scripts: its dataset.",
)
@click.option("--overwrite", is_flag=True, help="Replace a finished run.")
def import_run(**options: Any) -> None:
    """Convert a network of the paper's authors to a run. Only its tensors are loaded."""
    click.echo(f"{lgdata.import_run(**options)!r}. Saved in {options['out']}")


@main.command()
@click.option("--out", type=PATH, default="lgdata-demo")
@click.option(
    "--pictures", type=click.IntRange(min=_MIN_DEMO_IMAGES), default=2000, help="Images to render."
)
def demo(out: Path, pictures: int) -> None:
    """Build a synthetic dataset, train three models on it and compare them."""
    print_result(lgdata.demo(out, pictures))
