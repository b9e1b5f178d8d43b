"""The time of training and of permutation importance.

`python -m benchmarks.time_training DATASET MODEL RUN` prints one model's timings as JSON.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lgdata
from benchmarks import reference
from benchmarks.common import print_table
from benchmarks.context import BenchmarkContext
from benchmarks.timing import format_median_and_range
from lgdata.baselines.models.registry import PAPER_MODELS

_REFERENCE_EPOCH_COUNT = 8
_SCALING_MODELS = ("xgboost", "siamese")


def benchmark_training(context: BenchmarkContext) -> None:
    dataset = context.build_synthetic(10_000)
    timings = {}
    scaling_rows = []
    for model in PAPER_MODELS:
        run_directory = context.make_temporary_path()
        process = context.time_module("benchmarks.time_training", dataset, model, run_directory)
        timings[model] = json.loads(process.stdout)
        if model in _SCALING_MODELS:
            scaling_rows.append(_time_scaling(context, model, dataset, run_directory))
    columns = list(timings["siamese"])
    print_table(["", *columns], [[model, *map(row.get, columns)] for model, row in timings.items()])
    ratio_columns = ["with two busy processes", "five seeds / one seed", "importance, x reference"]
    print_table(["", "train --schedule fast, seconds", *ratio_columns], scaling_rows)


def time_schedules(dataset: str, model: str, run_directory: str) -> dict[str, float]:
    """Return the time and error of each schedule, and a network's speed against a plain loop.

    lgdata's time is the whole `train` call after its imports: loading, compiling and saving too.
    """
    # Another landmark set, so that the timed calls reuse no traced ONNX graph.
    lgdata.train(model, dataset, run_directory, epochs=1, points="irises", overwrite=True)
    results = {}
    for schedule in ("paper", "fast"):
        start_time = time.perf_counter()
        run = lgdata.train(model, dataset, run_directory, schedule=schedule, overwrite=True)
        seconds = time.perf_counter() - start_time
        results |= {f"{schedule}: seconds": seconds, f"{schedule}: error": run.validation_error}
        if schedule == "paper" and model != "xgboost":
            results |= _compare_with_plain_loop(run, seconds, dataset)
    return results


def _compare_with_plain_loop(run: lgdata.Run, seconds: float, dataset: str) -> dict[str, float]:
    """Compare `run`, which took `seconds`, with a plain loop at its better thread count."""
    import torch

    reference_epoch_seconds = []
    for thread_count, epoch_count in ((1, 3), (torch.get_num_threads(), _REFERENCE_EPOCH_COUNT)):
        torch.set_num_threads(thread_count)
        torch.manual_seed(0)
        end_times, errors = reference.train_plain_loop(dataset, run.task.model, epoch_count)
        reference_epoch_seconds.append((end_times[-1] - end_times[0]) / (epoch_count - 1))
    epoch_seconds = seconds / len(run.curve)
    first_epochs = run.curve[:_REFERENCE_EPOCH_COUNT]
    return {
        "rows/s": round(run.rows["train"] / epoch_seconds),
        "x plain loop": min(reference_epoch_seconds) / epoch_seconds,
        f"error in {_REFERENCE_EPOCH_COUNT} epochs": min(
            epoch.validation for epoch in first_epochs
        ),
        "the plain loop's": min(errors),
    }


def _time_scaling(
    context: BenchmarkContext, model: str, dataset: Path, run_directory: Path
) -> list[object]:
    """Return the table row of `model`: CPU contention, five seeds, and importance."""
    train_arguments = (
        "train",
        model,
        dataset,
        "--schedule",
        "fast",
        "--overwrite",
        "--out",
        run_directory,
    )
    idle_seconds = context.time_cli(*train_arguments).seconds
    with _run_busy_processes(2):
        contended_seconds = context.time_cli(*train_arguments).seconds

    def time_reproduce(seed_count: int) -> float:
        options = ("--models", model, "--schedule", "fast", "--seeds", seed_count)
        return context.time_cli(
            "reproduce", dataset, *options, "--out", context.make_temporary_path()
        ).seconds

    one_seed_seconds = time_reproduce(1)
    five_seeds_seconds = time_reproduce(5)
    repeat_count = 10 if model == "xgboost" else 100
    importance_times = context.run_probe(
        "compare_importance_times", run_directory, dataset, repeat_count
    )[0]
    speedups = [reference_seconds / seconds for seconds, reference_seconds in importance_times]
    return [
        model,
        idle_seconds,
        contended_seconds / idle_seconds,
        five_seeds_seconds / one_seed_seconds,
        format_median_and_range(speedups),
    ]


@contextmanager
def _run_busy_processes(process_count: int) -> Iterator[None]:
    processes = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(process_count)
    ]
    try:
        yield
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    print(json.dumps(time_schedules(*sys.argv[1:])))
