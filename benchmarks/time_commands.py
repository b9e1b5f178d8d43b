"""The time of the commands that neither build nor train."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import list_portrait_paths, print_table
from benchmarks.context import BenchmarkContext
from benchmarks.in_memory_probe import TABLE_TYPES
from benchmarks.inputs import prepare_authors_csv, prepare_source, prepare_video
from benchmarks.timing import ROUND_COUNT, format_median_and_range

ArgumentFactory = Callable[[], list[object]]  # Called per round, which may need a new output path.


def _compare_with_reference(
    context: BenchmarkContext,
    name: str,
    make_cli_arguments: ArgumentFactory,
    api_seconds: float,
    make_reference_arguments: ArgumentFactory,
) -> list[object]:
    """Time the CLI and the reference job in alternation, and return the table row `name`."""
    cli_processes = []
    reference_seconds = []
    for _ in range(ROUND_COUNT):
        cli_processes.append(context.time_cli(*make_cli_arguments()))
        reference_seconds.append(context.time_reference(*make_reference_arguments()).seconds)
    cli_seconds = np.array([process.seconds for process in cli_processes])
    return [
        name,
        np.median(cli_seconds),
        api_seconds,
        np.median(reference_seconds),
        format_median_and_range(reference_seconds / cli_seconds),
        cli_processes[-1].peak_memory_mb,
    ]


def benchmark_commands(context: BenchmarkContext) -> None:
    run_directory = context.make_temporary_path()
    context.time_cli("train", "siamese", context.build_synthetic(1000), "--out", run_directory)
    rows = []
    for row_count in (10_000, 1_000_000):
        rows += _time_table_commands(context, row_count, run_directory)
    portrait_paths = list_portrait_paths(context.portrait_directory)
    input_paths = {
        "one image": portrait_paths[0],
        f"{len(portrait_paths)} images": context.portrait_directory,
        "1,000 images": prepare_source(context, "folder", 1000),
    }
    for name, path in input_paths.items():
        rows.append(
            _compare_with_reference(
                context,
                f"predict, {name}",
                lambda path=path: ["predict", path],
                context.time_api("predict", path),
                lambda path=path: [
                    "extract_landmarks",
                    "images",
                    path,
                    context.make_temporary_path(),
                ],
            )
        )
    demo = context.time_cli("demo", "--out", context.make_temporary_path())
    rows.append(["demo", demo.seconds, None, None, None, demo.peak_memory_mb])
    print_table(["seconds", "CLI", "Python", "reference", "x reference", "CLI, MB"], rows)


def _time_table_commands(
    context: BenchmarkContext, row_count: int, run_directory: Path
) -> list[list[object]]:
    """Return a table row for each command that works on a dataset of `row_count` rows."""
    make_path = context.make_temporary_path
    csv_path = prepare_authors_csv(context, row_count)
    dataset = make_path()
    predictions_path = make_path()
    import_seconds = context.time_api(
        "import_csv", "gazegene", csv_path, dataset, trust_labels=True
    )
    # This also fills the cache of `load_dataset`.
    context.time_api("evaluate", run_directory, dataset, "test", predictions=predictions_path)

    def make_repo_id() -> str:
        context.hub.reset_state()  # Otherwise the Hub has the files already, and skips the upload.
        return f"bench/{make_path().name}"

    comparisons = {
        "import": (
            lambda: ["import", "gazegene", csv_path, "--trust-labels", "--out", make_path()],
            import_seconds,
            lambda: ["convert_csv", csv_path, make_path()],
        ),
        "verify": (
            lambda: ["verify", dataset],
            context.time_api("verify", dataset),
            lambda: ["verify_dataset", dataset],
        ),
        "push": (
            lambda: ["push", dataset, "--repo", make_repo_id()],
            context.time_api("push", dataset, make_repo_id()),
            lambda: ["upload_dataset", dataset, make_repo_id()],
        ),
        "evaluate": (
            lambda: ["evaluate", run_directory, dataset, "--split", "test"],
            context.time_api("evaluate", run_directory, dataset, "test"),
            lambda: ["evaluate_run", run_directory, dataset],
        ),
        "compare": (
            lambda: ["compare", dataset, run_directory, predictions_path],
            context.time_api("compare", dataset, [run_directory, predictions_path]),
            lambda: ["compare_predictions", run_directory, dataset, predictions_path],
        ),
    }
    return [
        _compare_with_reference(context, f"{command}, {row_count:,} rows", *comparison)
        for command, comparison in comparisons.items()
    ]


def benchmark_tables(context: BenchmarkContext) -> None:
    run_directory = context.make_temporary_path()
    context.time_cli("train", "siamese", context.build_synthetic(1000), "--out", run_directory)
    rows = []
    for row_count in (100_000, 1_000_000):
        csv_path = prepare_authors_csv(context, row_count)
        dataset = context.make_temporary_path()
        context.time_api("import_csv", "gazegene", csv_path, dataset, trust_labels=True)
        for table_type in TABLE_TYPES:
            timings = _time_in_memory_evaluation(context, table_type, run_directory, dataset)
            rows.append([f"evaluate, {table_type}, {row_count:,} rows", *timings])
    print_table(["seconds", "Python", "reference", "x reference", "MB", "reference, MB"], rows)


def _time_in_memory_evaluation(context: BenchmarkContext, *arguments: object) -> list[object]:
    """Time `in_memory_probe` with `arguments`, for lgdata and the reference in alternation."""
    time_probe = partial(context.time_module, "benchmarks.in_memory_probe")
    rounds = [
        [time_probe(implementation, *arguments) for implementation in ("lgdata", "reference")]
        for _ in range(ROUND_COUNT)
    ]
    seconds = np.array([[float(process.stdout) for process in pair] for pair in rounds])
    return [
        *np.median(seconds, axis=0).tolist(),
        format_median_and_range(seconds[:, 1] / seconds[:, 0]),
        *(process.peak_memory_mb for process in rounds[-1]),
    ]


def benchmark_video(context: BenchmarkContext) -> None:
    rows = []
    for frame_count in (300, 3000):
        path = prepare_video(context, frame_count)
        rows.append(
            _compare_with_reference(
                context,
                f"{frame_count:,} frames",
                lambda path=path: ["predict", path, "--out", context.make_temporary_path()],
                context.time_api("predict", path),
                lambda path=path: ["track_video", path],
            )
        )
    print_table(["seconds", "CLI", "Python", "MediaPipe", "x MediaPipe", "CLI, MB"], rows)
    latencies_seconds = context.run_probe("measure_live_latency", prepare_video(context, 300))[0]
    percentiles_ms = 1000 * np.percentile(latencies_seconds, [50, 99, 100])
    print("Latency from a live frame to its result, in milliseconds:")
    print_table(["median", "99th percentile", "maximum"], [percentiles_ms.tolist()])
