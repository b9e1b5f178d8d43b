"""Finding which input columns a network can take as null, which it receives as NaN."""

from collections.abc import Callable

import numpy as np

from lgdata.baselines.models.column_features import ColumnFeatures
from lgdata.baselines.training.inputs import TrainingInputs
from lgdata.errors import LgdataError

_PROBE_ROW_COUNT = 32


def find_non_nullable_columns(
    inputs: TrainingInputs, predict_gaze: Callable[[np.ndarray], np.ndarray]
) -> list[str]:
    """Return the columns in which NaN makes the output of `predict_gaze` NaN.

    Raises:
        LgdataError: The training or validation rows have such a NaN.
    """
    features = inputs.features
    if not isinstance(features, ColumnFeatures):
        return []
    tables = (inputs.train_table.features, inputs.validation_table.features)
    finite_rows = np.nan_to_num(inputs.train_table.features[:_PROBE_ROW_COUNT])
    if not np.isfinite(predict_gaze(finite_rows)).all():
        return []  # NaN has another cause, which the first training step reports.
    non_nullable_columns = []
    for name, span in features.get_column_slices().items():
        masks = [~np.isfinite(table[:, span]) for table in tables]
        null_count = sum(int(mask.any(axis=1).sum()) for mask in masks)
        # A network may ignore the only values of a column that are ever null.
        is_null = np.any([mask.any(axis=0) for mask in masks], axis=0) | (null_count == 0)
        probe_rows = finite_rows.copy()
        probe_rows[:, span][:, is_null] = np.nan
        if np.isfinite(predict_gaze(probe_rows)).all():
            continue
        if null_count:
            raise LgdataError(
                f"The column {name!r} is null or not finite in {null_count:,} of "
                f"{sum(map(len, tables)):,} rows, and {inputs.model.name} then returns NaN. "
                "Replace NaN in `forward`, as torch.nan_to_num does, or remove those rows."
            )
        non_nullable_columns.append(name)
    return non_nullable_columns
