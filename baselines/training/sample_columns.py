"""Real table rows, on which a stored or exported model is compared with the trained one."""

from collections.abc import Sequence

import numpy as np

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.models.column_features import flatten_row_shape
from lgdata.baselines.models.features import Features
from lgdata.dataset.arrays import to_numpy

_MAX_ROWS_PER_DATASET = 256


def sample_indices(row_count: int, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced indices in `range(row_count)`."""
    return np.linspace(0, row_count - 1, min(row_count, max_count)).round().astype(int)


def read_sample_columns(
    parts: Sequence[tuple[LoadedDataset, np.ndarray]], features: Features
) -> dict[str, np.ndarray]:
    """Return each of `features.columns` as float32 in a table's shape, or nothing for images.

    Args:
        parts: Each dataset, with the indices of the usable rows to sample from.
        features: An optional column that a dataset lacks is filled with NaN.
    """
    if features.is_image_input:
        return {}
    samples = []
    for dataset, indices in parts:
        if len(indices) == 0:
            continue
        mask = np.zeros(len(dataset.table), bool)
        mask[indices[sample_indices(len(indices), _MAX_ROWS_PER_DATASET)]] = True
        names = [name for name in features.columns if dataset.has_column(name)]
        columns = {name: to_numpy(dataset.table[name].filter(mask)) for name in names}
        samples.append(features.reshape_columns(columns))
    return {
        name: np.concatenate([sample[name] for sample in samples]).reshape(
            -1, *flatten_row_shape(features.get_row_shape(name))
        )
        for name in features.columns
        if samples
    }
