"""The columns of a recipe's kept rows (`default`) and of its `excluded` samples."""

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from lgdata.dataset.config_names import DEFAULT_CONFIG as DEFAULT_CONFIG
from lgdata.dataset.config_names import EXCLUDED_CONFIG as EXCLUDED_CONFIG

_FLOAT = pa.float32()


class Column(NamedTuple):
    """A column's Arrow type, and the description that the dataset card shows."""

    type: pa.DataType
    description: str


# Lists are flat and of fixed size, because nested lists convert to NumPy 100 times more slowly.
COLUMNS = {
    "id": Column(pa.string(), "unique and stable identifier of the source image"),
    "subject": Column(pa.string(), "the subject, or the track if the source has no subject ids"),
    "landmarks": Column(
        pa.list_(_FLOAT, 40), "x0, y0, x1, y1, ... in pixels of the 448 px normalized camera"
    ),
    "gaze": Column(
        pa.list_(_FLOAT, 3), "unit vector from the eyes to the target, normalized camera"
    ),
    "gaze_pitch": Column(_FLOAT, "radians, positive upward, normalized camera"),
    "gaze_yaw": Column(_FLOAT, "radians, positive toward the image's left, normalized camera"),
    "head_pitch": Column(_FLOAT, "as gaze_pitch, for the head's forward direction"),
    "head_yaw": Column(_FLOAT, "as gaze_yaw, for the head's forward direction"),
    "source_gaze_pitch": Column(
        _FLOAT, "radians, from the source's labels, relative to the ray to the face"
    ),
    "source_gaze_yaw": Column(_FLOAT, "as source_gaze_pitch, for yaw"),
    "source_head_pitch": Column(_FLOAT, "as source_gaze_pitch, for the source's head pose"),
    "source_head_yaw": Column(_FLOAT, "as source_gaze_yaw, for the source's head pose"),
    "rotation": Column(
        pa.list_(_FLOAT, 9), "R_n, row-major; its transpose maps gaze to the real camera"
    ),
    "face_center": Column(pa.list_(_FLOAT, 3), "millimeters, real camera"),
    "detection_score": Column(
        _FLOAT, "the face detector's confidence, 0 to 1 for the built-in one"
    ),
    "reprojection_error": Column(_FLOAT, "RMS error of the head pose fit, normalized pixels"),
    "mirror_disagreement": Column(
        _FLOAT, "mean landmark distance between the original and mirrored pass, normalized pixels"
    ),
    "recovered": Column(
        pa.bool_(), "scored below the paper's detection threshold, but passed further checks"
    ),
    "camera": Column(pa.int32(), "the source's camera index, if it has one"),
    "frame": Column(pa.int32(), "the source's frame index, if it has one"),
    "eyeballs": Column(
        pa.list_(_FLOAT, 4), "x and y of each eyeball center, normalized pixels; null unless open"
    ),
    "openness": Column(pa.list_(_FLOAT, 2), "per eye: 0 closed, about 1 open, null occluded"),
    "visibility": Column(pa.list_(_FLOAT, 2), "probability that each eye is open and unoccluded"),
    "eye_uncertainty": Column(
        pa.list_(_FLOAT, 2), "expected angular error of each eye's axis, radians"
    ),
    "mesh": Column(pa.list_(_FLOAT, 1434), "all 478 points as x, y and depth, normalized pixels"),
    "reason": Column(pa.string(), "why the sample is excluded"),
}
SOURCE_ANGLE_COLUMNS = [name for name in COLUMNS if name.startswith("source_")]
EYE_COLUMNS = ["eyeballs", "openness", "visibility", "eye_uncertainty"]


def build_schema(
    config: str,
    include_mesh: bool = False,
    include_eyes: bool = False,
    include_mirror: bool = False,
    kept_columns: Mapping[str, str] | None = None,
) -> pa.Schema:
    """Return the schema of `config`, which is `DEFAULT_CONFIG` or `EXCLUDED_CONFIG`.

    Args:
        config: Selects the kept rows or the excluded samples.
        include_mesh: Add `mesh` to the kept rows.
        include_eyes: Add `EYE_COLUMNS` to the kept rows.
        include_mirror: Add `mirror_disagreement` to the kept rows.
        kept_columns: Label columns for the end of either schema, as Arrow type aliases by name.
    """
    if config == EXCLUDED_CONFIG:
        names = ["id", "subject", "reason", *SOURCE_ANGLE_COLUMNS]
    else:
        omitted_names = {"reason"}
        if not include_mesh:
            omitted_names.add("mesh")
        if not include_eyes:
            omitted_names.update(EYE_COLUMNS)
        if not include_mirror:
            omitted_names.add("mirror_disagreement")
        names = [name for name in COLUMNS if name not in omitted_names]
    label_fields = [
        (name, pa.type_for_alias(alias)) for name, alias in (kept_columns or {}).items()
    ]
    return pa.schema([*((name, COLUMNS[name].type) for name in names), *label_fields])
