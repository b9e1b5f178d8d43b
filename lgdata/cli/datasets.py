"""The commands that build, verify and publish datasets."""

import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

import lgdata
from lgdata.cli.group import PATH, POSITIVE_INT, SEED, json_option, main, print_result

_root_option = click.option(
    "--root",
    metavar="PATH_OR_URL",  # A string, because `Path` would collapse the slashes of a URL.
    help="The source's directory, archive or URL.  [default: raw/SOURCE, under $LGDATA_RAW]",
)
_out_option = click.option(
    "--out", type=PATH, help="The output directory.  [default: landmarkgaze/SOURCE]"
)
_trust_labels_option = click.option(
    "--trust-labels", is_flag=True, help="Finish even if the label checks fail."
)
_overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace a different or larger dataset."
)
_seed_option = click.option(
    "--seed", type=SEED, help="For synthetic: the renderer's random seed.  [default: 0]"
)
_detector_option = click.option(
    "--detector",
    metavar="NAME",
    help="An installed landmark detector. With --landmarks: a name for the file's tool.",
)
_landmarks_option = click.option(
    "--landmarks", type=PATH, help="A CSV or Parquet file of landmarks, in place of a detector."
)


def _parse_shard(
    context: click.Context, option: click.Parameter, text: str | None
) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match is None:
        raise click.BadParameter("expected I/N, such as 0/8")
    return int(match[1]), int(match[2])


def _add_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the loader's flags to `command`, which receives them as one argument, `options`."""

    @click.option(
        "--option", "pairs", metavar="KEY=VALUE", multiple=True, help="An option of this source."
    )
    @click.option(
        "--subject-column", help="For folder: the column that identifies each image's subject."
    )
    @click.option(
        "--independent", is_flag=True, help="For folder: every image is of a different subject."
    )
    @click.option("--camera-file", type=PATH, help="For folder: an OpenCV camera calibration file.")
    @wraps(command)
    def invoke_with_options(pairs: tuple[str, ...], **arguments: Any) -> None:
        flags = {
            name: arguments.pop(name) for name in ("subject_column", "independent", "camera_file")
        }
        options = {name: value for name, value in flags.items() if value}
        for pair in pairs:
            key, separator, value = pair.partition("=")
            key = key.replace("-", "_")
            if not separator or key in options:
                raise click.BadParameter(
                    f"{pair}: pass each option once, as KEY=VALUE", param_hint="--option"
                )
            options[key] = value
        command(**arguments, options=options)

    return invoke_with_options


def _print_summary(dataset_directory: Path) -> None:
    click.echo(lgdata.stats(dataset_directory).format_report(include_subjects=False))
    path = dataset_directory
    if path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    click.echo(f"\nReady: load_dataset({path.as_posix()!r})")


@main.command()
def sources() -> None:
    """List the supported sources, with their download location and license."""
    from lgdata.building.sources import build_sources_table
    from lgdata.io.text import format_table

    source_infos = lgdata.sources()
    click.echo(format_table(*build_sources_table(source_infos)))
    for info in source_infos:
        click.echo(f"\n{click.style(info.name, bold=True)}: {info.summary}")
        for name, text in (("download", info.download), ("layout", info.layout)):
            if text:
                click.echo(f"  {name:8} {text}")


@main.command()
@click.argument("source")
@_root_option
@_out_option
@click.option(
    "--recipe",
    metavar="NAME,NAME",
    default="paper",
    help="paper, refined or both. Each is a config, and the first is the default one.",
)
@click.option("--eyes", help="With refined: a custom eye network, from train-eyes.")
@click.option("--mesh", is_flag=True, help="Also store all 478 mesh points.")
@click.option("--backend", type=click.Choice(["openvino", "mediapipe"]), default="openvino")
@_detector_option
@_landmarks_option
@click.option(
    "--workers",
    type=POSITIVE_INT,
    help="Worker processes.  [default: the CPU count; 4 per Slurm job]",
)
@click.option("--limit", type=POSITIVE_INT, help="The maximum sample count, over all splits.")
@click.option(
    "--append", is_flag=True, help="Add the samples that are present now, and keep the others."
)
@_overwrite_option
@click.option(
    "--allow-partial", is_flag=True, help="Finish despite unreadable files, marked as partial."
)
@_trust_labels_option
@_seed_option
@click.option("--name", help="For folder and gazehub: the dataset's name.")
@click.option("--license", help="For folder and gazehub: its license, such as cc-by-4.0.")
@click.option(
    "--keep-columns", metavar="NAME,NAME", help="For folder: further label columns to store."
)
@click.option(
    "--shard",
    metavar="I/N",
    callback=_parse_shard,
    help="Process shard I of N (zero-based), and do not assemble.",
)
@click.option("--slurm", is_flag=True, help="Run as a Slurm job array, wait, and assemble.")
@click.option("--jobs", type=POSITIVE_INT, help="With --slurm: jobs in the array.  [default: 16]")
@click.option("--partition", help="With --slurm: the partition.")
@click.option(
    "--time", "minutes", type=POSITIVE_INT, help="With --slurm: minutes per job.  [default: 120]"
)
@click.option(
    "--sbatch", metavar="KEY=VALUE", multiple=True, help="With --slurm: another sbatch option."
)
@_add_source_options
def build(slurm: bool, sbatch: tuple[str, ...], **options: Any) -> None:
    """Convert a source's images into a landmark dataset.

    After an interruption, or when the source has changed, run the same command again.
    """
    slurm_options = {name: options.pop(name) for name in ("jobs", "partition", "minutes")}
    slurm_options["parameters"] = dict(pair.partition("=")[::2] for pair in sbatch)
    slurm_options = {name: value for name, value in slurm_options.items() if value}
    if slurm_options and not slurm:
        raise click.UsageError("--jobs, --partition, --time and --sbatch need --slurm.")
    dataset_directory = lgdata.build(
        slurm=lgdata.Slurm(**slurm_options) if slurm else None, **options
    )
    if not options["shard"]:
        _print_summary(dataset_directory)


@main.command("import")
@click.argument("source")
@click.argument("files", nargs=-1, required=True, type=PATH, metavar="CSV...")
@_out_option
@_overwrite_option
@_trust_labels_option
def import_csv(**options: Any) -> None:
    """Convert the paper authors' published CSV files into a dataset."""
    _print_summary(lgdata.import_csv(**options))


@main.command()
@click.argument("source")
@_root_option
@click.option("--out", type=PATH, required=True, help="A PNG file.")
@click.option("--show", type=click.Choice(["spread", "worst", "excluded"]), default="spread")
@click.option("--count", type=POSITIVE_INT, default=12, help="Samples on the contact sheet.")
@click.option(
    "--limit", type=POSITIVE_INT, default=500, help="Samples to search for the worst or excluded."
)
@click.option("--recipe", type=click.Choice(["paper", "refined"]), default="paper")
@_detector_option
@_landmarks_option
@_seed_option
@click.option("--overwrite", is_flag=True, help="Replace a file that another command wrote.")
@_add_source_options
def preview(**options: Any) -> None:
    """Draw a contact sheet, to check a source directory before a long build."""
    click.echo(lgdata.preview(**options))


@main.command()
@click.argument("source")
@_root_option
@click.option("--out", type=PATH, required=True, help="A CSV file.")
@click.option("--images", type=PATH, help="An empty directory for each image as a PNG file.")
@click.option("--limit", type=POSITIVE_INT, help="The maximum sample count, as for build.")
@click.option("--overwrite", is_flag=True, help="Replace a file that another command wrote.")
@_add_source_options
def samples(**options: Any) -> None:
    """List each sample's id and image, for a tool that writes --landmarks."""
    click.echo(lgdata.samples(**options))


@main.command()
@click.argument("source")
@_root_option
@click.option("--dataset", required=True, help="The dataset that was built from this source.")
@click.option("--out", type=PATH, required=True, help="A directory outside any dataset.")
@click.option("--size", type=POSITIVE_INT, default=224, help="The crop size in pixels.")
@click.option("--format", type=click.Choice(["both", "parquet", "hdf5"]), default="both")
@click.option("--workers", type=POSITIVE_INT, help="Worker processes.  [default: the CPU count]")
@click.option("--overwrite", is_flag=True, help="Replace earlier crops.")
@_add_source_options
def crops(**options: Any) -> None:
    """Write the normalized face crop of each row of a dataset."""
    output_directory = lgdata.crops(**options)
    click.echo(
        f"The crops are in {output_directory}. They are images of people: keep them private."
    )


@main.command()
@click.argument("folder", type=PATH, metavar="DIR")
def verify(folder: Path) -> None:
    """Check a dataset's checksums, columns, ids, counts and splits."""
    print_result(lgdata.verify(folder))


@main.command()
@click.argument("folder", type=PATH, metavar="DIR")
@click.option("--repo", help="OWNER/NAME.  [default: landmarkgaze/SOURCE]")
@click.option("--public", is_flag=True, help="Make the repository public.")
@click.option("--tag", help="Tag this version.")
@click.option("--gated", is_flag=True, help="Require access requests, which you approve.")
@click.option(
    "--licensor-permits", is_flag=True, help="I have the licensor's permission to publish this."
)
@click.option(
    "--baseline",
    multiple=True,
    metavar="RUN",
    help="A run whose error the dataset's card reports. Repeat it for more runs.",
)
@_overwrite_option
@click.option("--dry-run", is_flag=True, help="Print the planned changes, and change nothing.")
def push(**options: Any) -> None:
    """Publish a dataset or a run on the Hugging Face Hub, privately by default."""
    print_result(lgdata.push(**options))


@main.command()
@click.argument("dataset")
@json_option
@click.option(
    "--figures", type=PATH, help="Also save the angle and retention figures in this directory."
)
@click.option("--overwrite", is_flag=True, help="Replace other figures of the same names.")
def stats(dataset: str, as_json: bool, figures: Path | None, overwrite: bool) -> None:
    """Show retention by split, subject and reason."""
    print_result(lgdata.stats(dataset, figures, overwrite=overwrite), as_json)


@main.command()
@click.option("--out", type=PATH, help="[default: $LGDATA_MODELS, or the user's cache]")
def fetch_models(out: Path | None) -> None:
    """Download MediaPipe's model files in advance, for an offline machine."""
    click.echo(lgdata.fetch_models(out))
