"""The mesh points that a detector lacks, which are null in every row of its dataset."""

import numpy as np
import pyarrow as pa

from lgdata.baselines.models.features import Features
from lgdata.dataset.arrays import to_numpy
from lgdata.geometry.face import LANDMARK_INDICES, MESH_VERTEX_COUNT

POINT_COLUMNS = {"landmarks": list(LANDMARK_INDICES), "mesh": list(range(MESH_VERTEX_COUNT))}
_BATCH_ROWS = 256


def find_missing_values(column: pa.ChunkedArray) -> np.ndarray:
    """Return a mask of the list elements that are null or NaN in every row of `column`."""
    is_missing = np.array(True)
    for start in range(0, len(column), _BATCH_ROWS):
        rows = column.slice(start, _BATCH_ROWS).drop_null()
        if len(rows):
            is_missing = is_missing & np.isnan(to_numpy(rows)).all(axis=0)
            if not is_missing.any():
                break
    return is_missing


def find_required_points(features: Features, missing_values: dict[str, np.ndarray]) -> list[int]:
    """Return the mesh indices of the missing points without which `features` are not finite.

    Args:
        features: A model's features.
        missing_values: The result of `find_missing_values` for each of `POINT_COLUMNS` in use.
    """
    generator = np.random.default_rng(0)
    required_points = set()
    for name, is_missing in missing_values.items():
        if not is_missing.any():
            continue
        # Row i has random values, except for those that point i lacks.
        mesh_indices = np.array(POINT_COLUMNS[name])
        point_count = len(mesh_indices)
        columns = {
            column_name: generator.random((point_count, *features.get_row_shape(column_name)))
            for column_name in features.columns
        }
        is_probed = np.eye(point_count, dtype=bool)[..., None] & is_missing.reshape(point_count, -1)
        columns[name][is_probed] = np.nan
        is_required = np.isnan(features.of(columns)).any(axis=1) & is_probed.any(axis=(1, 2))
        required_points.update(mesh_indices[is_required].tolist())
    return sorted(required_points)
