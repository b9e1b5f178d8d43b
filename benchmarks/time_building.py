"""The time and peak memory of builds."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import print_table
from benchmarks.context import BenchmarkContext
from benchmarks.inputs import prepare_large_jpeg, prepare_source
from benchmarks.timing import ROUND_COUNT, format_median_and_range

_PAPER_SOURCES = ("gaze360", "eth-xgaze", "gazegene")
_IMAGE_COUNT = 2304
_EXTRACTION_IMAGE_COUNT = 1536
_SHIM_LATENCY_SECONDS = 0.002  # As in shims/slow_files.c.
# The recipe and the backend of each variant.
_BUILD_VARIANTS = {
    "mediapipe": ("paper", "mediapipe"),
    "paper": ("paper", "openvino"),
    "refined": ("refined", "openvino"),
    "both": ("paper,refined", "openvino"),
}


@dataclass(frozen=True)
class _BuildTiming:
    images_per_second: float  # In the steady state.
    seconds: float  # Of the whole process.
    overhead_seconds: float  # The part of `seconds` that the steady rate does not explain.
    peak_memory_mb: int


def benchmark_extraction(context: BenchmarkContext) -> None:
    paper_rows = []
    recipe_rows = []
    for instruction_set, cpu_context in _get_contexts_by_instruction_set(context).items():
        for source in _PAPER_SOURCES:
            root = prepare_source(context, source, _EXTRACTION_IMAGE_COUNT)
            timings: dict[str, list[_BuildTiming]] = {variant: [] for variant in _BUILD_VARIANTS}
            for _ in range(ROUND_COUNT):
                for variant, variant_timings in timings.items():
                    variant_timings.append(_time_build(cpu_context, source, root, variant))
            reference = cpu_context.time_reference(
                "print_extraction_rate", source, root, context.make_temporary_path()
            )
            name = f"{source}, {instruction_set}"
            paper_rows.append([name, *_summarize_paper(timings, float(reference.stdout))])
            recipe_rows.append([name, *_summarize_recipes(timings)])
    speedups = ["x reference", "x mediapipe"]
    print_table(["paper", "images/s", *speedups, "overhead, s", "MB per process"], paper_rows)
    time_ratios = ["refined / paper", "whole command", "one pass / two builds", "whole command"]
    print_table(["time", *time_ratios, "one pass, MB per process"], recipe_rows)


def _summarize_paper(timings: dict[str, list[_BuildTiming]], reference_rate: float) -> list:
    """Compare the `paper` variant of `timings` with `reference_rate`, in images per second."""
    paper_rates, mediapipe_rates = (
        np.array([timing.images_per_second for timing in timings[variant]])
        for variant in ("paper", "mediapipe")
    )
    return [
        round(np.median(paper_rates)),
        np.median(paper_rates) / reference_rate,
        format_median_and_range(paper_rates / mediapipe_rates),
        np.median([timing.overhead_seconds for timing in timings["paper"]]),
        timings["paper"][-1].peak_memory_mb,
    ]


def _summarize_recipes(timings: dict[str, list[_BuildTiming]]) -> list:
    """Return the time ratios between the recipes of `timings`: per image, then per command."""
    paper, refined, both = (
        np.array([(1 / timing.images_per_second, timing.seconds) for timing in timings[variant]]).T
        for variant in ("paper", "refined", "both")
    )
    ratios = [*(refined / paper), *(both / (paper + refined))]
    return [*map(format_median_and_range, ratios), timings["both"][-1].peak_memory_mb]


def _get_contexts_by_instruction_set(context: BenchmarkContext) -> dict[str, BenchmarkContext]:
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        return {"AVX2": context}
    # The shim handles the SIGSEGV that it provokes, which faulthandler would report as a crash.
    return {"AVX-512": context, "AVX2": context.preload_shim("no_avx512", PYTHONFAULTHANDLER="")}


def _time_build(context: BenchmarkContext, source: str, root: Path, variant: str) -> _BuildTiming:
    output_directory = context.make_temporary_path()
    result, process = context.run_probe(
        "measure_build_rate", source, root, output_directory, *_BUILD_VARIANTS[variant]
    )
    overhead_seconds = process.seconds - result["image_count"] / result["images_per_second"]
    return _BuildTiming(
        result["images_per_second"], process.seconds, overhead_seconds, process.peak_memory_mb
    )


def benchmark_slow_files(context: BenchmarkContext) -> None:
    rows = []
    workloads = [*((source, _IMAGE_COUNT) for source in _PAPER_SOURCES), ("gaze360", 10_000)]
    for source, image_count in workloads:
        root = prepare_source(context, source, image_count)
        slow_context = context.preload_shim("slow_files", SLOW_FILES=str(root))
        latency_seconds = slow_context.run_probe("time_fastest_file_operation", root)[0]
        assert latency_seconds > _SHIM_LATENCY_SECONDS, "The shim has no effect."
        seconds = []
        for round_context in [context, slow_context] * ROUND_COUNT:
            arguments = ("build", source, "--root", root, "--out", context.make_temporary_path())
            seconds.append([round_context.time_cli(*arguments).seconds for _ in ("build", "rerun")])
        local_seconds = np.array(seconds[::2])
        slow_seconds = np.array(seconds[1::2])
        relative_rates = map(format_median_and_range, (local_seconds / slow_seconds).T)
        name = f"{source}, {image_count:,} images"
        rows.append([name, *np.median(local_seconds, axis=0), *relative_rates])
    print_table(["", "build, s", "rerun, s", "relative build rate", "relative rerun rate"], rows)


def benchmark_scale(context: BenchmarkContext) -> None:
    rows = []
    for image_count in (1000, 10_000):
        root = prepare_source(context, "gaze360", image_count)
        dataset = context.make_temporary_path()
        process = context.time_cli("build", "gaze360", "--root", root, "--out", dataset)
        rows.append(
            [f"build gaze360, {image_count:,} images", process.seconds, process.peak_memory_mb]
        )
        crop_directory = context.make_temporary_path()
        process = context.time_cli(
            "crops", "gaze360", "--root", root, "--dataset", dataset, "--out", crop_directory
        )
        rows.append(
            [f"crops gaze360, {image_count:,} images", process.seconds, process.peak_memory_mb]
        )
    for source, seconds in context.run_probe("time_planning")[0].items():
        rows.append([f"plan {source} at full size", seconds, None])
    for row_count, mesh_flag in ((100_000, ""), (1_000_000, ""), (100_000, "mesh")):
        dataset = context.make_temporary_path()
        seconds, process = context.run_probe("time_assembly", row_count, mesh_flag, dataset)
        suffix = " with mesh" if mesh_flag else ""
        rows.append([f"assemble {row_count:,} rows{suffix}", seconds, process.peak_memory_mb])
        shutil.rmtree(dataset)
    print_table(["", "seconds", "MB"], rows)
    time_ratios = context.run_probe("compare_jpeg_decoding", prepare_large_jpeg(context))[0]
    summary = format_median_and_range(time_ratios)
    print(f"Time to read an 18-megapixel JPEG, relative to OpenCV's full decode: {summary}.\n")
