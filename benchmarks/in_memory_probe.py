"""The time of `evaluate` on an in-memory table, or of a plain script on the same table.

`python -m benchmarks.in_memory_probe lgdata|reference TABLE_TYPE RUN DATASET` prints the seconds,
without those of imports and of loading the table.
"""

import sys
import time
from functools import partial

import numpy as np

import lgdata

TABLE_TYPES = ("Dataset", "shuffled Dataset", "pandas", "Polars")
_WARMUP_ROWS = 8


def load_table(table_type, dataset_directory):
    from datasets import load_dataset

    rows = load_dataset(dataset_directory, split="all")
    if table_type == "pandas":
        return rows.to_pandas()
    if table_type == "Polars":
        return rows.to_polars()
    return rows.shuffle(seed=0) if table_type == "shuffled Dataset" else rows


def prepare_reference(run, table_type):
    """Return a function from a table to its mean error, with the torch network of `run`."""
    import torch

    network = run.torch_module()

    @torch.no_grad()
    def compute_mean_error(table):
        names = ["landmarks", "gaze"]
        if table_type == "pandas":
            columns = {name: np.stack(table[name]) for name in names}
        elif table_type == "Polars":
            columns = {name: table[name].to_numpy() for name in names}
        else:
            columns = table.select_columns(names).with_format("numpy")[:]
        gaze = network(*run.features.split(torch.tensor(run.features.of(columns))))
        cosines = torch.cosine_similarity(gaze, torch.tensor(columns["gaze"]))
        return cosines.clamp(-1, 1).acos().mean()

    return compute_mean_error


def time_evaluation(implementation, table_type, run_directory, dataset_directory):
    table = load_table(table_type, dataset_directory)
    run = lgdata.load_run(run_directory)
    if implementation == "reference":
        evaluate_table = prepare_reference(run, table_type)
    else:
        evaluate_table = partial(lgdata.evaluate, run)
    # A first call performs the lazy imports and loads the model.
    evaluate_table(table.take(_WARMUP_ROWS) if "Dataset" in table_type else table[:_WARMUP_ROWS])
    start_time = time.perf_counter()
    evaluate_table(table)
    return time.perf_counter() - start_time


if __name__ == "__main__":
    print(time_evaluation(*sys.argv[1:]))
