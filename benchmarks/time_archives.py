"""Builds from archives against builds from a directory, and planning for a million members."""

import io
import shutil
import subprocess
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.build_cost import time_build, use_empty_cache
from benchmarks.common import print_table
from benchmarks.context import BenchmarkContext
from benchmarks.inputs import prepare_source
from benchmarks.timing import ROUND_COUNT, format_median_and_range, time_process

_IMAGE_COUNT = 2304
_MEMBER_COUNT = 1_000_000
_SUBJECT_COUNT = 100
# These tools store members in file system order, as in a real download.
_ARCHIVE_COMMANDS = {"tar": ("tar", "cf"), "zip": ("zip", "-qr"), "tar.gz": ("tar", "czf")}
_SUFFIXES_BY_SOURCE = {"gazegene": ("tar", "zip", "tar.gz"), "eth-xgaze": ("tar",)}
_MAX_ROUND_COUNT_BY_SOURCE = {"gazegene": 3, "eth-xgaze": 1}  # Three minutes on two cores.


def benchmark_archives(context: BenchmarkContext) -> None:
    rows = []
    for source, suffixes in _SUFFIXES_BY_SOURCE.items():
        root = prepare_source(context, source, _IMAGE_COUNT)
        archives = [_write_archive(context, root, suffix) for suffix in suffixes]
        rates: dict[Path, list[float]] = {archive: [] for archive in archives}
        index_fractions = {}
        for _ in range(min(ROUND_COUNT, _MAX_ROUND_COUNT_BY_SOURCE[source])):
            reference = time_build(context, source, root)
            for archive in archives:
                cost = time_build(context, source, archive)
                assert cost.tables == reference.tables != [], "The rows differ."
                unpack_seconds = _time_unpacking(context, archive) if archive.suffix == ".gz" else 0
                rates[archive].append((unpack_seconds + reference.seconds) / cost.seconds)
                index_fractions[archive] = cost.index_bytes / archive.stat().st_size
        rows += [
            [
                f"{source}, {suffix}",
                format_median_and_range(rates[archive]),
                f"{index_fractions[archive]:.2%}",
            ]
            for suffix, archive in zip(suffixes, archives, strict=True)
        ]
    print_table([f"{_IMAGE_COUNT:,} images", "relative rate", "index / archive"], rows)


def benchmark_archive_planning(context: BenchmarkContext) -> None:
    rows = []
    for suffix in ("tar", "zip"):
        archive = _prepare_large_archive(context, suffix)
        cache_context = use_empty_cache(context)
        first, repeated = (cache_context.run_probe("plan_folder", archive) for _ in range(2))
        assert first[0] == _MEMBER_COUNT
        rows.append([suffix, first[1].seconds, first[1].peak_memory_mb, repeated[1].seconds])
    print_table([f"{_MEMBER_COUNT:,} members", "plan, s", "MB", "with the index, s"], rows)


def _time_unpacking(context: BenchmarkContext, archive: Path) -> float:
    directory = context.make_temporary_path()
    directory.mkdir()
    seconds = time_process("tar", "xf", archive, "-C", directory).seconds
    shutil.rmtree(directory)
    return seconds


def _write_archive(context: BenchmarkContext, root: Path, suffix: str) -> Path:
    archive = context.make_temporary_path().with_suffix(f".{suffix}")
    subprocess.run([*_ARCHIVE_COMMANDS[suffix], archive, "."], cwd=root, check=True)
    return archive


def _prepare_large_archive(context: BenchmarkContext, suffix: str) -> Path:
    """Return an archive of a `folder` source whose images are one byte each."""
    archive = context.work_directory / f"members-{_MEMBER_COUNT}.{suffix}"
    if archive.exists():
        return archive
    temporary_path = context.make_temporary_path()
    if suffix == "zip":
        with zipfile.ZipFile(temporary_path, "w") as zip_file:
            for name, content in _generate_members():
                zip_file.writestr(name, content)
    else:
        with tarfile.open(temporary_path, "w", format=tarfile.GNU_FORMAT, stream=True) as tar_file:
            for name, content in _generate_members():
                header = tarfile.TarInfo(name)
                header.size = len(content)
                tar_file.addfile(header, io.BytesIO(content))
    return temporary_path.replace(archive)


def _generate_members() -> Iterator[tuple[str, bytes]]:
    lines = ["file,subject,gaze_x,gaze_y,gaze_z"]
    for index in range(_MEMBER_COUNT):
        subject = f"s{index * _SUBJECT_COUNT // _MEMBER_COUNT:03d}"
        name = f"{subject}/{index:07d}.jpg"
        lines.append(f"{name},{subject},0.1,0.1,-0.99")
        yield f"lab/{name}", b"0"
    yield "lab/labels.csv", "\n".join(lines).encode()
