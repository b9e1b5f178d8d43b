"""The cost of one whole build, with an empty index cache."""

import resource
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.context import BenchmarkContext


@dataclass(frozen=True)
class BuildCost:
    seconds: float  # With start-up, listing and indexing.
    cpu_seconds: float  # Of the build's processes.
    index_bytes: int
    tables: list[bytes]


def use_empty_cache(context: BenchmarkContext) -> BenchmarkContext:
    cache_environment = {"LGDATA_CACHE": str(context.make_temporary_path())}
    return replace(context, environment=context.environment | cache_environment)


def time_build(context: BenchmarkContext, source: str, root: Path | str) -> BuildCost:
    """Build `source` from `root` through the CLI."""
    context = use_empty_cache(context)
    output_directory = context.make_temporary_path()
    start_cpu_seconds = _get_child_cpu_seconds()
    process = context.time_cli("build", source, "--root", root, "--out", output_directory)
    cpu_seconds = _get_child_cpu_seconds() - start_cpu_seconds
    index_paths = Path(context.environment["LGDATA_CACHE"]).rglob("*.*")
    index_bytes = sum(path.stat().st_size for path in index_paths)
    tables = [path.read_bytes() for path in sorted(output_directory.rglob("*.parquet"))]
    return BuildCost(process.seconds, cpu_seconds, index_bytes, tables)


def _get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
