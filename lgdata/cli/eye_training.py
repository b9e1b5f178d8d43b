"""The command that trains the eye network."""

from typing import Any

import click

import lgdata
from lgdata.cli.group import PATH, POSITIVE_INT, main, print_result


@main.command()
@click.argument("portraits", type=PATH)
@click.argument("snapshots", type=PATH, required=False)
@click.option(
    "--out",
    type=PATH,
    required=True,
    help="A directory for the network and 2 GB of intermediate files.",
)
@click.option("--states", type=PATH, help="A CSV file of eye states in SNAPSHOTS: image, state.")
@click.option(
    "--faces", type=POSITIVE_INT, help="Faces to render.  [default: as for the shipped network]"
)
@click.option(
    "--steps", type=POSITIVE_INT, help="Training steps.  [default: as for the shipped network]"
)
@click.option("--device", help="cpu, cuda or cuda:N.  [default: cuda if available]")
def train_eyes(**options: Any) -> None:
    """Retrain the eye network from two directories of photographs.

    In PORTRAITS every subject looks at the camera. SNAPSHOTS may be any images of faces.
    """
    print_result(lgdata.train_eyes(**{name: value for name, value in options.items() if value}))
