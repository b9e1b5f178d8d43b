"""Time every feature, through the CLI and the Python API, against a reference implementation."""

import compileall
import shutil
from pathlib import Path

import click

from benchmarks.common import portraits_option
from benchmarks.context import BenchmarkContext
from benchmarks.time_archives import benchmark_archive_planning, benchmark_archives
from benchmarks.time_buckets import benchmark_buckets
from benchmarks.time_building import benchmark_extraction, benchmark_scale, benchmark_slow_files
from benchmarks.time_commands import benchmark_commands, benchmark_tables, benchmark_video
from benchmarks.time_training import benchmark_training
from lgdata.testing.loopback_hub import LoopbackHub

_BENCHMARKS = {
    "extraction": benchmark_extraction,
    "slow_files": benchmark_slow_files,
    "archives": benchmark_archives,
    "archive_planning": benchmark_archive_planning,
    "buckets": benchmark_buckets,
    "scale": benchmark_scale,
    "commands": benchmark_commands,
    "tables": benchmark_tables,
    "video": benchmark_video,
    "training": benchmark_training,
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(_BENCHMARKS)))
@portraits_option
@click.option(
    "--mediapipe",
    "mediapipe_python",
    type=Path,
    required=True,
    help="A Python with mediapipe 0.10.21 and h5py.",
)
@click.option(
    "--work", "work_directory", type=Path, required=True, help="A directory for about 10 GB."
)
def main(
    names: list[str], portrait_directory: Path, mediapipe_python: Path, work_directory: Path
) -> None:
    # pip compiles a package on installation. Without this, each start might compile the source.
    compileall.compile_dir(Path(__file__).parents[1], quiet=1)
    work_directory = work_directory.resolve()
    temporary_directory = work_directory / "tmp"
    temporary_directory.mkdir(parents=True, exist_ok=True)
    try:
        hub = LoopbackHub()
        environment = hub.get_environment(temporary_directory / "hub")
        environment["LGDATA_MEDIAPIPE"] = str(mediapipe_python)
        context = BenchmarkContext(
            work_directory,
            temporary_directory,
            portrait_directory.resolve(),
            mediapipe_python,
            hub,
            environment,
        )
        for name in names or _BENCHMARKS:
            _BENCHMARKS[name](context)
    finally:
        shutil.rmtree(temporary_directory)


if __name__ == "__main__":
    main()
