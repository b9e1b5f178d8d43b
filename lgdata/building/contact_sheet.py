"""A contact sheet like the paper's Figures 2 and 5. It shows faces, so no dataset includes one."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from lgdata.errors import FileError
from lgdata.extraction.face_crop import crop_face
from lgdata.extraction.outcome import Outcome
from lgdata.geometry.face import IRIS_INDICES, LANDMARK_INDICES
from lgdata.geometry.normalization import NORMALIZED_SIZE_PX
from lgdata.geometry.partial_mesh import complete_mesh
from lgdata.io.text import sanitize_text
from lgdata.reporting.overlays import draw_face
from lgdata.source import Loader

_THUMBNAIL_SIZE_PX = 256
_CAPTION_HEIGHT_PX = 38
_TILE_WIDTH_PX = 2 * _THUMBNAIL_SIZE_PX
_TILE_HEIGHT_PX = _THUMBNAIL_SIZE_PX + _CAPTION_HEIGHT_PX
_MARGIN_PX = 8
_ARROW_LENGTH_PX = 100
_LINE_HEIGHT_PX = 16
_FONT_SCALE = 0.45
_MAX_COLUMN_COUNT = 3
_MAX_ID_LENGTH = 60
_BACKGROUND_GRAY = 255
_PLACEHOLDER_GRAY = 225
_TEXT_RGB = (40, 40, 40)
_EXCLUDED_TEXT_RGB = (200, 30, 30)


def draw_contact_sheet(outcomes: Sequence[Outcome], loader: Loader) -> np.ndarray:
    """Return a (height, width, 3) uint8 RGB grid with one tile for each of `outcomes`.

    A tile shows the source image, and the normalized crop with its landmarks and labeled gaze.
    """
    column_count = min(_MAX_COLUMN_COUNT, len(outcomes))
    row_count = math.ceil(len(outcomes) / column_count)
    row_stride = _TILE_HEIGHT_PX + _MARGIN_PX
    column_stride = _TILE_WIDTH_PX + _MARGIN_PX
    sheet_shape = (row_count * row_stride, column_count * column_stride + _MARGIN_PX, 3)
    sheet = np.full(sheet_shape, _BACKGROUND_GRAY, np.uint8)
    for index, outcome in enumerate(outcomes):
        row, column = divmod(index, column_count)
        top = row * row_stride + _MARGIN_PX
        left = column * column_stride + _MARGIN_PX
        tile = sheet[top : top + _TILE_HEIGHT_PX, left : left + _TILE_WIDTH_PX]
        _draw_thumbnails(tile[:_THUMBNAIL_SIZE_PX], outcome, loader)
        _draw_caption(tile, outcome)
    return sheet


def _draw_thumbnails(canvas: np.ndarray, outcome: Outcome, loader: Loader) -> None:
    """Draw the source image of `outcome` in the left half of `canvas`, and its crop beside it."""
    canvas[:] = _PLACEHOLDER_GRAY
    try:
        image = outcome.sample.open(loader.as_stored)
    except FileError:
        return  # The caption shows the reason.
    image_shape = image.image_rgb.shape[:2]
    scale = _THUMBNAIL_SIZE_PX / max(image_shape)
    height, width = (max(int(length * scale), 1) for length in image_shape)
    canvas[:height, :width] = cv2.resize(
        image.image_rgb, (width, height), interpolation=cv2.INTER_AREA
    )
    face = outcome.face
    if face and outcome.intrinsics and np.isfinite(face.warp).all():
        crop = crop_face(image, outcome.intrinsics, face.warp, _THUMBNAIL_SIZE_PX)
        crop_scale = _THUMBNAIL_SIZE_PX / NORMALIZED_SIZE_PX
        if np.isfinite(face.mesh).all():
            draw_face(crop, face.landmarks * crop_scale, face.gaze)
        else:
            _draw_partial_mesh(crop, face.mesh[:, :2] * crop_scale, face.gaze)
        canvas[:, _THUMBNAIL_SIZE_PX:] = crop


def _draw_partial_mesh(crop: np.ndarray, mesh: np.ndarray, gaze: np.ndarray) -> None:
    """Draw every point that the (478, 2) `mesh` of a custom detector has, and `gaze`."""
    indices = np.flatnonzero(np.isfinite(mesh).all(axis=1))
    draw_face(crop, mesh[indices], np.full(3, np.nan))
    # The arrows start at the irises, which the detector may lack.
    landmarks = complete_mesh(mesh[indices], indices.tolist())[LANDMARK_INDICES, :2]
    is_iris_center = np.isin(LANDMARK_INDICES, [iris[0] for iris in IRIS_INDICES])
    for start in landmarks[is_iris_center]:
        end = start + gaze[:2] * _ARROW_LENGTH_PX
        start_px, end_px = np.rint([start, end]).astype(int).tolist()
        cv2.arrowedLine(crop, start_px, end_px, _EXCLUDED_TEXT_RGB, 2, cv2.LINE_AA)


def _draw_caption(tile: np.ndarray, outcome: Outcome) -> None:
    """Draw the id and the status of `outcome` below the thumbnails of `tile`."""
    ascii_id = sanitize_text(outcome.sample.id).encode("ascii", "replace").decode()
    lines = [
        (ascii_id[-_MAX_ID_LENGTH:], _TEXT_RGB),
        (_format_status(outcome), _EXCLUDED_TEXT_RGB if outcome.reason else _TEXT_RGB),
    ]
    for line_number, (text, color) in enumerate(lines, 1):
        origin = (0, _THUMBNAIL_SIZE_PX + _LINE_HEIGHT_PX * line_number)
        cv2.putText(
            tile, text, origin, cv2.FONT_HERSHEY_SIMPLEX, _FONT_SCALE, color, 1, cv2.LINE_AA
        )


def _format_status(outcome: Outcome) -> str:
    """Return the exclusion reason of `outcome`, or its gaze in degrees and its quality scores."""
    face = outcome.face
    if outcome.reason or face is None:
        return f"excluded: {outcome.reason}"
    pitch, yaw = np.degrees([face.gaze_pitch, face.gaze_yaw]).round().astype(int)
    fit_text = f", fit {face.reprojection_error:.1f} px" if face.reprojection_error >= 0 else ""
    return f"pitch {pitch}, yaw {yaw}, score {face.detection_score:.2f}{fit_text}"
