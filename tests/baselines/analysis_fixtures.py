"""A small table whose every error is known in advance."""

import numpy as np
import polars as pl

from lgdata.geometry.directions import angles_to_vectors


def create_table(subject_count=6, rows_per_subject=20, **columns):
    """Return rows whose labels have a pitch of 0, and whose head yaw is -59.5, -58.5, ..."""
    row_count = subject_count * rows_per_subject
    rng = np.random.default_rng(0)
    yaw_rad = rng.uniform(-0.3, 0.3, row_count)
    table = pl.DataFrame(
        {
            "id": [f"row{index}" for index in range(row_count)],
            "subject": [f"s{index % subject_count}" for index in range(row_count)],
            "landmarks": rng.uniform(100, 300, (row_count, 40)).astype("f4"),
            "gaze": angles_to_vectors(np.column_stack([np.zeros(row_count), yaw_rad])).astype("f4"),
            "head_pitch": np.zeros(row_count, "f4"),
            "head_yaw": np.radians(np.arange(row_count) - 59.5).astype("f4"),
        }
    )
    return table.with_columns(pl.Series(name, values) for name, values in columns.items())


def create_predictions(table, errors_deg):
    """Return predictions for `table` that are `errors_deg` above its labels."""
    x, _, z = table["gaze"].to_numpy().T
    return pl.DataFrame({"id": table["id"], "yaw_rad": np.arctan2(-x, -z)}).with_columns(
        pitch_deg=pl.Series(np.broadcast_to(errors_deg, len(table)).astype(float))
    )
