"""Table columns as a model's inputs, with no feature computation."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lgdata.baselines.models.features import (
    COLUMN_SHAPES,
    IMAGE_FEATURES,
    OPTIONAL_COLUMNS,
    Columns,
    Features,
    build_importance_groups,
)
from lgdata.errors import LgdataError
from lgdata.geometry.face import LANDMARK_INDICES, MESH_VERTEX_COUNT

_LABEL_PATTERN = re.compile(
    r"(source_|true_)?(gaze|gaze_[xyz]|(gaze_)?(pitch|yaw)(_deg|_rad)?)|true_[xyz]", re.IGNORECASE
)
_MESH_INDICES_BY_COLUMN = {"landmarks": LANDMARK_INDICES, "mesh": range(MESH_VERTEX_COUNT)}


@dataclass(frozen=True)
class ColumnFeatures(Features):
    """Columns in the table's own units, with NaN for null. `blocks` counts values, not pairs."""

    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # Of a row of each column.
    is_concatenated: bool = False  # There is one (n, k) input, instead of one for each column.
    absent_as_nan: tuple[str, ...] = ()  # The columns that a table may lack.

    @property
    def width(self) -> int:
        return sum(self.blocks.values())

    @property
    def optional_columns(self) -> tuple[str, ...]:
        return self.absent_as_nan

    @property
    def finite_columns(self) -> tuple[str, ...]:
        return tuple(name for name in self.columns if name == "landmarks")

    @property
    def has_named_inputs(self) -> bool:
        return not self.is_concatenated

    def get_row_shape(self, name: str) -> tuple[int, ...]:
        return self.shapes[name]

    def get_group_indices(self) -> dict[str, list[int]]:
        return self.groups

    def get_column_slices(self) -> dict[str, slice]:
        """Return the slice of each column in a row of features."""
        return _compute_slices(self.shapes)

    def check_nulls(self, feature_values: np.ndarray, names: Sequence[str]) -> None:
        """Raise if (n, k) `feature_values` has NaN in one of the columns with `names`."""
        slices = self.get_column_slices()
        for name in names:
            null_count = np.isnan(feature_values[:, slices[name]]).any(axis=1).sum()
            if null_count:
                raise LgdataError(
                    f"The column {name!r} is null in {null_count:,} of {len(feature_values):,} "
                    "rows, and this network returns NaN for a null. Remove those rows."
                )

    def of(self, columns: Mapping[str, ArrayLike]) -> np.ndarray:
        return self.pairs(self.reshape_columns(columns))

    def split(self, features: Any) -> list[Any]:
        if self.is_concatenated:
            return [features]
        return [
            features[:, span].reshape(-1, *self.shapes[name])
            for name, span in self.get_column_slices().items()
        ]


def build_column_features(
    shapes: Mapping[str, tuple[int, ...]], is_concatenated: bool
) -> ColumnFeatures:
    """Define the inputs as the columns in `shapes`, which has the shape of one row of each."""
    widths = {name: math.prod(shape) for name, shape in shapes.items()}

    def concatenate_columns(columns: Columns) -> np.ndarray:
        return np.hstack([columns[name].reshape(-1, width) for name, width in widths.items()])

    groups: dict[str, list[int]] = {}
    for name, span in _compute_slices(shapes).items():
        indices = np.arange(span.start, span.stop)
        if name not in _MESH_INDICES_BY_COLUMN:
            groups[name] = indices.tolist()
            continue
        # A landmark that is in both `landmarks` and `mesh` is permuted in both.
        mesh_indices = _MESH_INDICES_BY_COLUMN[name]
        point_indices = indices.reshape(len(mesh_indices), -1)
        for region, positions in build_importance_groups(mesh_indices).items():
            groups.setdefault(region, []).extend(point_indices[positions].ravel().tolist())
    blocks = {"features": sum(widths.values())} if is_concatenated else widths
    return ColumnFeatures(
        concatenate_columns, blocks, groups, tuple(shapes), dict(shapes), is_concatenated
    )


def build_stored_features(names: Sequence[str]) -> Features:
    """Define the inputs of a `model.onnx` that computes features from the columns `names`."""
    if list(names) == ["image"]:
        return IMAGE_FEATURES
    shapes = {name: flatten_row_shape(COLUMN_SHAPES.get(name, ())) for name in names}
    return replace(build_column_features(shapes, False), absent_as_nan=OPTIONAL_COLUMNS)


def flatten_row_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape in which a table stores a row of `shape`: a number, or a flat list."""
    return (math.prod(shape),) if shape else ()


def check_input_columns(names: Sequence[str]) -> None:
    """Raise if one of `names` is a gaze label."""
    for name in names:
        if _LABEL_PATTERN.fullmatch(name):
            raise LgdataError(
                f"The column {name!r} is a gaze label. As an input, it would leak the target into "
                "the prediction. The head pose is in head_pitch and head_yaw."
            )


def _compute_slices(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, slice]:
    offsets = accumulate(map(math.prod, shapes.values()), initial=0)
    return {name: slice(*span) for name, span in zip(shapes, pairwise(offsets), strict=True)}
