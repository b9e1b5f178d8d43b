"""Gaze redirection of real eyes that look at the camera, by image warping.

A rendered eyeball differs subtly from a real one, and real lids vary more than the renderer's.
Here every pixel comes from a photograph. The skin and the sclera stretch with the lids as one
layer, and the iris translates behind the lids as another.
"""

import cv2
import numpy as np

from lgdata.eye_training.examples import EXAMPLE_HEIGHT, EXAMPLE_WIDTH, Example, classify_eye_state
from lgdata.eye_training.examples import EXAMPLE_PIXELS_PER_MM as PIXELS_PER_MM
from lgdata.geometry.eye_patches import CORNER_INDICES, KAPPA_RAD
from lgdata.render.primitives import generate_value_noise, linear_step, subdivide_curve

_EXAMPLE_SHAPE = (EXAMPLE_HEIGHT, EXAMPLE_WIDTH)
_GRID_Y, _GRID_X = np.mgrid[:EXAMPLE_HEIGHT, :EXAMPLE_WIDTH].astype(np.float32)
_COLUMNS = np.arange(EXAMPLE_WIDTH)

# Indices into an example's landmarks.
_IRIS_CENTER = 0
_OUTER_CORNER, _INNER_CORNER = CORNER_INDICES
_LOWER_LID = list(range(5, 14))
_UPPER_LID = [5, *range(20, 12, -1)]

# The displacement of each part per unit of the gaze vector. The iris is 9 mm in front of the eye's
# center of vertical rotation, as in `lgdata.render.posing`.
_DOWNWARD_GAINS_MM = {
    "iris": 9.0,
    "upper_lid": 13.5,
    "lower_lid": 6.0,
    "outer_corner": 7.2,
    "inner_corner": 1.2,
}
_UPWARD_GAINS_MM = {
    "iris": 9.0,
    "upper_lid": 11.7,
    "lower_lid": 5.0,
    "outer_corner": 6.0,
    "inner_corner": 0.8,
}
_HORIZONTAL_IRIS_GAIN_MM = 9.5
_MAX_GAZE_OFFSET = (0.5, 0.45)
_MIN_IRIS_TO_CORNER_PX = (7, -9)  # From the outer and the inner corner, in x.
_IRIS_MARGIN_PX = 3.5  # Covers the blur of the limbus.
_BLACK_OFFSET_LEVELS = 4  # Keeps the ratio of two dark pixels stable.
_MIN_RING_WEIGHT_PX = 0.5
_BLINK_PROBABILITY = 0.03


def redirect_gaze(record: np.void, rng: np.random.Generator) -> Example:
    """Warp `record`, a real eye of `EXAMPLE_DTYPE`, to a random gaze and lid closure."""
    gaze_offset = rng.uniform(-1, 1, 2) * _MAX_GAZE_OFFSET
    is_blinking = rng.random() < _BLINK_PROBABILITY
    blink = min(rng.uniform(0.6, 1.5), 1) if is_blinking else rng.normal(0, 0.035)
    gains_mm = _DOWNWARD_GAINS_MM if gaze_offset[1] > 0 else _UPWARD_GAINS_MM
    dy = {
        part: gain_mm * gaze_offset[1] * PIXELS_PER_MM * rng.normal(1, 0.08)
        for part, gain_mm in gains_mm.items()
    }
    dy["inner_corner"] += rng.normal(0, 0.3) * PIXELS_PER_MM
    iris_dx = _HORIZONTAL_IRIS_GAIN_MM * gaze_offset[0] * PIXELS_PER_MM * rng.normal(1, 0.05)
    landmarks = record["landmarks"].astype(float)
    iris_x, iris_y = landmarks[_IRIS_CENTER]
    min_dx, max_dx = landmarks[CORNER_INDICES, 0] + _MIN_IRIS_TO_CORNER_PX - iris_x
    reachable_dx = np.clip(iris_dx, min(min_dx, 0), max(max_dx, 0))
    if reachable_dx != iris_dx:  # The eye of a turned head is already near one corner.
        reduction = rng.random() * reachable_dx / iris_dx
        iris_dx *= reduction
        gaze_offset[0] *= reduction

    # The y of each lid in each column, before and after the eye moves.
    upper_y = _interpolate_lid_y(landmarks[_UPPER_LID])
    lower_y = np.maximum(_interpolate_lid_y(landmarks[_LOWER_LID]), upper_y)
    outer_x = landmarks[_OUTER_CORNER, 0]
    inner_x = landmarks[_INNER_CORNER, 0]
    lid_fractions = ((_COLUMNS - outer_x) / (inner_x - outer_x)).clip(0, 1)
    arch = np.sin(np.pi * lid_fractions).clip(0) ** 0.7
    beyond_corners_mm = np.maximum(outer_x - _COLUMNS, _COLUMNS - inner_x) / PIXELS_PER_MM
    corner_dy = dy["outer_corner"] + lid_fractions * (dy["inner_corner"] - dy["outer_corner"])
    corner_dy = (1 - arch) * corner_dy * linear_step(beyond_corners_mm, 10, 0)
    new_lower_y = lower_y + corner_dy + arch * dy["lower_lid"]
    open_upper_y = upper_y + corner_dy + arch * dy["upper_lid"]
    opening_px = (new_lower_y - open_upper_y).clip(0.01) * (1 - blink) + 0.01
    new_upper_y = new_lower_y - opening_px

    # The output is centered on the displaced corners, as a real patch would be.
    crop_dy = (dy["outer_corner"] + dy["inner_corner"]) / 2
    # A mild elastic distortion keeps the network from inferring the gaze from stretched skin.
    x = _GRID_X + 0.45 * generate_value_noise(rng, (3, 5), _EXAMPLE_SHAPE)
    y = _GRID_Y + crop_dy + 0.45 * generate_value_noise(rng, (3, 5), _EXAMPLE_SHAPE)
    above_lid_mm = (new_upper_y - y) / PIXELS_PER_MM
    below_lid_mm = (y - new_lower_y) / PIXELS_PER_MM
    outside_opening_mm = np.maximum(above_lid_mm, below_lid_mm)
    lower_weights = ((y - new_upper_y) / opening_px).clip(0, 1)
    skin_dy = (
        (1 - lower_weights)
        * (new_upper_y - upper_y)
        * linear_step(above_lid_mm, rng.uniform(8, 16) + 6 * blink, 1.5)
    )
    lower_falloff = linear_step(below_lid_mm, rng.uniform(8, 18), 0)
    skin_dy += lower_weights * (new_lower_y - lower_y) * lower_falloff
    skin_dx = iris_dx * arch * 0.12 * linear_step(outside_opening_mm, 8, 0)
    background, iris_transmittance = _separate_iris(record["image"], landmarks, upper_y, lower_y)
    background = _sample_image(background, x - skin_dx, y - skin_dy)

    scale_x, scale_y = np.sqrt(1 - gaze_offset**2)  # Foreshortening.
    iris_transmittance = _sample_image(
        iris_transmittance,
        iris_x + (x - iris_x - iris_dx) / scale_x,
        iris_y + (y - iris_y - dy["iris"]) / scale_y,
    )
    opening_alpha = linear_step(above_lid_mm, 0.9, -0.3) * linear_step(below_lid_mm, 0.5, -0.6)
    opening_alpha *= linear_step(arch, 0.15, 0.45) * linear_step(opening_px, 0, 2)
    image = background * (1 + opening_alpha * (iris_transmittance - 1)) - _BLACK_OFFSET_LEVELS

    landmarks[:5] += (iris_dx, dy["iris"])
    for lid, lid_dy in (
        (_LOWER_LID, new_lower_y - lower_y),
        (_UPPER_LID[1:-1], new_upper_y - upper_y),
    ):
        landmarks[lid, 1] += np.interp(landmarks[lid, 0], _COLUMNS, lid_dy)
    landmarks[:, 1] -= crop_dy
    return Example(
        image=np.rint(image).clip(0, 255),
        landmarks=landmarks,
        optical_axis=(*(gaze_offset - (KAPPA_RAD, 0)), -1),
        head_direction=record["head_direction"],
        state=classify_eye_state(opening_px.max() / PIXELS_PER_MM, visible_fraction=1),
        has_exact_landmarks=False,
    )


def _interpolate_lid_y(lid_landmarks: np.ndarray) -> np.ndarray:
    """Return the y of the curve through `lid_landmarks` (9, 2) in each column of an example."""
    x, y = subdivide_curve(lid_landmarks).T
    return np.interp(_COLUMNS, np.sort(x), y[np.argsort(x)])


def _separate_iris(
    image: np.ndarray, landmarks: np.ndarray, upper_y: np.ndarray, lower_y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Factor `image` plus `_BLACK_OFFSET_LEVELS` into an eye without an iris, and a transmittance.

    `landmarks` (21, 2) locate the iris, and `upper_y` and `lower_y` are the lids in each column.
    The transmittance is a complete disk: its radial profile fills in what the lids occlude.
    """
    image = image.astype(np.float32) + _BLACK_OFFSET_LEVELS
    lower_y = np.maximum(lower_y, upper_y + 1)
    iris_x, iris_y = landmarks[_IRIS_CENTER]
    radius = np.linalg.norm(landmarks[1] - landmarks[3]) / 2 + _IRIS_MARGIN_PX
    clipped_y = _GRID_Y.clip(upper_y, lower_y)
    beyond_lids_px = _GRID_Y - clipped_y
    opening_fractions = (clipped_y - upper_y) / (lower_y - upper_y)

    def sample_sclera(source_x: float) -> np.ndarray:
        top = np.interp(source_x, _COLUMNS, upper_y)
        bottom = np.interp(source_x, _COLUMNS, lower_y)
        source_y = top + opening_fractions * (bottom - top) + beyond_lids_px
        return _sample_image(image, np.full_like(_GRID_X, source_x), source_y)

    outer = sample_sclera(max(iris_x - radius, landmarks[_OUTER_CORNER, 0] + 2))
    inner = sample_sclera(min(iris_x + radius, landmarks[_INNER_CORNER, 0] - 2))
    # An iris near a corner has no sclera on that side.
    inner_weights = linear_step(_GRID_X, iris_x - radius, iris_x + radius)
    sclera = (1 - inner_weights) * np.maximum(outer, 0.75 * inner)
    sclera += inner_weights * np.maximum(inner, 0.75 * outer)
    sclera = np.maximum(sclera, image * (beyond_lids_px != 0))
    distances = np.hypot(_GRID_X - iris_x, _GRID_Y - iris_y)
    disk_alpha = linear_step(distances, radius + 2, radius - 1)
    inpainting_alpha = disk_alpha * linear_step(np.abs(beyond_lids_px), 4, 1.5)
    background = (image + inpainting_alpha * (sclera - image)).clip(1)

    observed = image / background
    visibility = linear_step(np.minimum(_GRID_Y - upper_y, lower_y - _GRID_Y), 0.8, 2.8)
    ring_indices = np.rint(distances).astype(int).ravel()
    ring_weights = np.bincount(ring_indices, visibility.ravel())
    ring_sums = np.bincount(ring_indices, (visibility * observed.clip(0, 1)).ravel())
    rings = np.flatnonzero(ring_weights > _MIN_RING_WEIGHT_PX)
    profile = observed
    if len(rings):
        profile = np.interp(distances, rings, ring_sums[rings] / ring_weights[rings])
    transmittance = profile + visibility * (observed - profile)
    return background, 1 + disk_alpha * (transmittance - 1)


def _sample_image(image: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the float32 values of `image` at `x` and `y`, by bicubic interpolation."""
    map_x = x.astype(np.float32)
    map_y = y.astype(np.float32)
    values = cv2.remap(image, map_x, map_y, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    return values.astype(np.float32)
