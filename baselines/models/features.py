"""Computing model inputs from table columns, for training, evaluation, prediction and export."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lgdata.baselines.models.callbacks import translate_user_errors
from lgdata.errors import Argument, LgdataError
from lgdata.geometry.eye_patches import MESH_INDICES as EYE_MESH_INDICES
from lgdata.geometry.face import (
    IRIS_INDICES,
    LANDMARK_INDICES,
    MESH_VERTEX_COUNT,
    compute_eye_centers,
)
from lgdata.geometry.normalization import NORMALIZED_SIZE_PX

Columns = Mapping[str, np.ndarray]
#: The shape of one row of each column that lgdata measures. Any other has one number per row.
COLUMN_SHAPES: dict[str, tuple[int, ...]] = {
    "landmarks": (len(LANDMARK_INDICES), 2),
    "mesh": (MESH_VERTEX_COUNT, 3),
    "eyeballs": (2, 2),
    "eye_uncertainty": (2,),
    "openness": (2,),
    "visibility": (2,),
    "head_pitch": (),
    "head_yaw": (),
    "rotation": (3, 3),
    "face_center": (3,),
    "detection_score": (),
    "reprojection_error": (),
    "mirror_disagreement": (),
    "recovered": (),
}
OPTIONAL_COLUMNS = ("eyeballs", "eye_uncertainty")  # These may be NaN or absent.
_SINGLE_PAIR_SHAPES = {"eye_uncertainty": (1, 2)}  # As `Features.pairs` receives the column.
_AFFINITY_TOLERANCE = 1e-5  # A fraction of the largest feature, above float32 rounding.
_IRIS_LANDMARK_COUNT = len(IRIS_INDICES[0])  # They come first among the landmarks of an eye.


@dataclass(frozen=True)
class Features:
    """A model's inputs as (x, y) pairs, which are divided by 448.

    A run has a `model.onnx` only if each pair is an affine function of the row's columns. To take
    columns as they are, pass `columns` to `train` instead.

    Attributes:
        pairs: Maps a dict of float32 columns to (n, k, 2) pixels. `landmarks` is (n, 20, 2), `mesh`
            (n, 478, 3), `eyeballs` (n, 2, 2), `eye_uncertainty` (n, 1, 2), and a number (n,).
        blocks: The name of each network input, with the number of consecutive pairs that it takes.
        groups: The pair indices of each group that `importance` permutes together.
        columns: The names of the columns that `pairs` reads. A row with a null in one of them is
            skipped, except that `eyeballs` and `eye_uncertainty` may be NaN or absent.
    """

    pairs: Callable[[Columns], np.ndarray]
    blocks: dict[str, int]
    groups: dict[str, list[int]]
    columns: tuple[str, ...] = ("landmarks",)

    @property
    def is_image_input(self) -> bool:
        return self.columns == ("image",)

    @property
    def width(self) -> int:
        """The number of features in a row."""
        return 2 * sum(self.blocks.values())

    @property
    def optional_columns(self) -> tuple[str, ...]:
        """The columns that a table may lack."""
        return OPTIONAL_COLUMNS

    @property
    def finite_columns(self) -> tuple[str, ...]:
        """The columns in which a null or NaN excludes a row."""
        return tuple(name for name in self.columns if name not in OPTIONAL_COLUMNS)

    @property
    def has_named_inputs(self) -> bool:
        """Whether an augmentation receives a dict by block name, and not one tensor."""
        return len(self.blocks) > 1

    def get_row_shape(self, name: str) -> tuple[int, ...]:
        """Return the shape of one row of the column `name`."""
        return (COLUMN_SHAPES | _SINGLE_PAIR_SHAPES).get(name, ())

    def get_group_indices(self) -> dict[str, list[int]]:
        """Return the feature indices of each of `groups`."""
        return {
            name: [2 * index + axis for index in pair_indices for axis in (0, 1)]
            for name, pair_indices in self.groups.items()
        }

    def of(self, columns: Mapping[str, ArrayLike]) -> np.ndarray:
        """Return (n, 2k) float32 features of `columns`, which are flat as in a table, or shaped."""
        if self.is_image_input:
            return np.asarray(columns["image"])
        shaped_columns = self.reshape_columns(columns)
        row_count = len(shaped_columns[self.columns[0]])
        with translate_user_errors(f"Features.pairs, on the columns {', '.join(self.columns)},"):
            pairs = np.asarray(self.pairs(shaped_columns))
        if pairs.size != row_count * self.width or len(pairs) != row_count:
            raise LgdataError(
                t"Features.pairs should return the shape ({row_count}, {self.width // 2}, 2) for "
                t"the blocks {self.blocks}, and returned {pairs.shape}. For depth or other values "
                t"that are not pairs, pass {Argument('columns')} instead of Model.features."
            )
        values = (pairs / NORMALIZED_SIZE_PX).astype(np.float32, copy=False)
        return values.reshape(row_count, self.width)

    def reshape_columns(self, columns: Mapping[str, ArrayLike]) -> dict[str, np.ndarray]:
        """Return the used `columns` as float32, each in its row shape. An absent one is NaN."""
        shaped_columns = {}
        for name in self.columns:
            if name in columns:
                shaped_columns[name] = _reshape_column(
                    name, columns[name], self.get_row_shape(name)
                )
            elif name not in self.optional_columns:
                raise LgdataError(f"This model needs the column {name!r}.")
        row_counts = {name: len(values) for name, values in shaped_columns.items()}
        if len(set(row_counts.values())) != 1:
            raise LgdataError(f"The columns should have one row count, and have {row_counts}.")
        row_count = max(row_counts.values())
        for name in set(self.columns) - set(shaped_columns):
            shaped_columns[name] = np.full((row_count, *self.get_row_shape(name)), np.nan, "f4")
        return shaped_columns

    def is_affine(self) -> bool:
        """Return whether the features preserve the midpoint of two random rows."""
        generator = np.random.default_rng(0)
        columns = {}
        for name in self.columns:
            first, second = generator.uniform(0, NORMALIZED_SIZE_PX, (2, *self.get_row_shape(name)))
            columns[name] = np.stack([first, second, (first + second) / 2])
        values = self.of(columns)
        tolerance = _AFFINITY_TOLERANCE * np.abs(values).max()
        return bool(np.allclose(values[2], values[:2].mean(axis=0), rtol=0, atol=tolerance))

    def split(self, features: Any) -> list[Any]:
        """Split `features`, an (n, 2k) array or tensor, into one network input per block."""
        if self.is_image_input:
            return [features]
        offsets = accumulate((2 * pair_count for pair_count in self.blocks.values()), initial=0)
        return [features[:, start:stop] for start, stop in pairwise(offsets)]


def _reshape_column(name: str, values: ArrayLike, row_shape: tuple[int, ...]) -> np.ndarray:
    width = math.prod(row_shape)
    requirement = f"The column {name!r} should have {width} numbers per row"
    try:
        array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise LgdataError(f"{requirement}: {error}") from error
    is_flat = array.shape[-1:] == (width,) or (width == 1 and array.ndim <= 1)
    if array.size and not is_flat and (len(row_shape) < 2 or array.shape[-2:] != row_shape):
        raise LgdataError(f"{requirement}, and has the shape {array.shape}.")
    return array.reshape(-1, *row_shape)


#: The (n, size, size, 3) uint8 images that `lgdata crops` writes, instead of pairs.
IMAGE_FEATURES = Features(lambda columns: columns["image"], {"image": 0}, {}, ("image",))


def global_features(landmarks: ArrayLike) -> np.ndarray:
    """Return the paper's (n, 40) f_G: `landmarks` minus the eye corners' mean, divided by 448.

    Args:
        landmarks: Pixels, (n, 40) as a table stores them, or (n, 20, 2).
    """
    return build_global_features().of({"landmarks": landmarks})


def local_features(landmarks: ArrayLike) -> np.ndarray:
    """Return the paper's f_L, f_R, f_H and the offset between the eyes, concatenated to (n, 42).

    Args:
        landmarks: Pixels, (n, 40) as a table stores them, or (n, 20, 2).
    """
    return build_per_eye_features().of({"landmarks": landmarks})


def build_global_features(mesh_indices: Sequence[int] | None = None) -> Features:
    """Define features as the landmarks at `mesh_indices` minus the mean of the four eye corners.

    The default is the paper's 20 landmarks.
    """
    indices = list(mesh_indices or LANDMARK_INDICES)

    def compute_pairs(columns: Columns) -> np.ndarray:
        left_centers, right_centers = compute_eye_centers(columns["landmarks"]).swapaxes(0, 1)
        return compute_relative_coordinates((left_centers + right_centers) / 2, columns, indices)

    groups = build_importance_groups(indices)
    return Features(compute_pairs, {"face": len(indices)}, groups, get_required_columns(indices))


def build_per_eye_features(mesh_indices: Sequence[int] | None = None) -> Features:
    """Define features of the landmarks at `mesh_indices`, by default the paper's 20.

    Each eye's landmarks are relative to its center, and the others to the midpoint of both centers.
    The last pair is the offset from the left center to the right.
    """
    left_indices, right_indices, head_indices = partition_by_eye(mesh_indices or LANDMARK_INDICES)
    indices = [*left_indices, *right_indices, *head_indices]

    def compute_pairs(columns: Columns) -> np.ndarray:
        left_centers, right_centers = compute_eye_centers(columns["landmarks"]).swapaxes(0, 1)
        parts = [
            compute_relative_coordinates(left_centers, columns, left_indices),
            compute_relative_coordinates(right_centers, columns, right_indices),
            compute_relative_coordinates((left_centers + right_centers) / 2, columns, head_indices),
            (right_centers - left_centers)[:, None],
        ]
        return np.concatenate(parts, axis=1)

    blocks = {"left": len(left_indices), "right": len(right_indices), "head": len(head_indices) + 1}
    groups = build_importance_groups(indices) | {"relative position": [len(indices)]}
    return Features(compute_pairs, blocks, groups, get_required_columns(indices))


def compute_relative_coordinates(
    origins: np.ndarray, columns: Columns, mesh_indices: Sequence[int]
) -> np.ndarray:
    """Return the (n, k, 2) landmarks of `columns` at `mesh_indices`, minus (n, 2) `origins`."""
    if set(mesh_indices) <= set(LANDMARK_INDICES):
        positions = [LANDMARK_INDICES.index(mesh_index) for mesh_index in mesh_indices]
        landmarks = columns["landmarks"].take(positions, axis=1)
    else:
        landmarks = columns["mesh"][:, mesh_indices, :2]
    # NumPy broadcasts slowly along an axis of length 2, so the rows are flattened first.
    flat_landmarks = landmarks.reshape(len(landmarks), 2 * len(mesh_indices))
    return (flat_landmarks - np.tile(origins, len(mesh_indices))).reshape(landmarks.shape)


def partition_by_eye(mesh_indices: Sequence[int]) -> tuple[list[int], list[int], list[int]]:
    """Split `mesh_indices` into those of the left eye, those of the right eye, and the others."""
    return (
        [index for index in mesh_indices if index in EYE_MESH_INDICES[0]],
        [index for index in mesh_indices if index in EYE_MESH_INDICES[1]],
        [index for index in mesh_indices if index not in EYE_MESH_INDICES],
    )


def get_required_columns(mesh_indices: Sequence[int]) -> tuple[str, ...]:
    """Return the names of the columns that hold the landmarks at `mesh_indices`."""
    return ("landmarks",) if set(mesh_indices) <= set(LANDMARK_INDICES) else ("landmarks", "mesh")


def build_importance_groups(mesh_indices: Sequence[int | None]) -> dict[str, list[int]]:
    """Return the positions in `mesh_indices` of each facial region. None belongs to no region."""
    regions = {
        "left iris": IRIS_INDICES[0],
        "right iris": IRIS_INDICES[1],
        "left eye contour": EYE_MESH_INDICES[0, _IRIS_LANDMARK_COUNT:].tolist(),
        "right eye contour": EYE_MESH_INDICES[1, _IRIS_LANDMARK_COUNT:].tolist(),
        "head anchors": partition_by_eye(LANDMARK_INDICES)[2],
    }
    regions["rest of the face"] = list(set(range(MESH_VERTEX_COUNT)).difference(*regions.values()))
    groups = {
        name: [position for position, index in enumerate(mesh_indices) if index in region]
        for name, region in regions.items()
    }
    return {name: positions for name, positions in groups.items() if positions}
