"""Transfer of the shape and texture of real portraits to the renderer, around synthetic eyeballs.

A portrait's subject looks at the camera, so the irises also locate the eyeballs relative to the
lids. The procedural model cannot predict that part of real anatomy.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from lgdata.geometry.face import (
    CANONICAL_FACE_VERTICES,
    IRIS_INDICES,
    MIRROR_INDICES,
    SURFACE_VERTEX_COUNT,
)
from lgdata.geometry.normalization import (
    NORMALIZED_DISTANCE_MM,
    NORMALIZED_FOCAL_LENGTH_PX,
    NORMALIZED_SIZE_PX,
)
from lgdata.render.eyelids import compute_lid_fractions, deform_to_eye_contours
from lgdata.render.identity import Identity, sample_identity
from lgdata.render.primitives import (
    UNIT_CIRCLE,
    linear_step,
    rasterize_mask,
    subdivide_curve,
)
from lgdata.render.texture import SkinTexture
from lgdata.render.topology import (
    EYE_CONTOURS,
    LOWER_LID,
    UNDER_EYE,
    UPPER_LID,
    extend_face_to_head,
    pair_with_mirrored,
)

_PIXELS_PER_MM = NORMALIZED_FOCAL_LENGTH_PX / NORMALIZED_DISTANCE_MM
_IMAGE_CENTER_PX = NORMALIZED_SIZE_PX / 2
_MAX_COORDINATE_PX = NORMALIZED_SIZE_PX - 1
_FRONTAL_GAZE = np.array([0.0, 0.0, -1.0])
_INPAINTING_MARGIN_PX = 8


@dataclass(frozen=True)
class Portrait:
    """A normalized image of a subject who looks at the camera."""

    image_gray: np.ndarray  # (448, 448) uint8, with the irises inpainted
    landmarks: np.ndarray  # (468, 2)
    iris_circles: np.ndarray  # (2, 3) x, y and radius
    head_direction: np.ndarray  # (2,) x and y of the forward vector, as the face mesh estimates it


def create_portrait(
    image_gray: np.ndarray, mesh: np.ndarray, head_direction: np.ndarray
) -> Portrait:
    """Fit and inpaint the irises of the normalized `image_gray`, given its `mesh` (478, 2)."""
    inpainted = image_gray.astype(np.float32)
    smoothed = cv2.GaussianBlur(inpainted, (0, 0), 0.8)
    iris_circles = []
    for iris_indices, contour in zip(IRIS_INDICES, mesh[EYE_CONTOURS], strict=True):
        iris_circle = _fit_iris_circle(smoothed, mesh[iris_indices], contour)
        _inpaint_iris(inpainted, contour, iris_circle)
        iris_circles.append(iris_circle)
    return Portrait(
        inpainted.round().astype(np.uint8),
        mesh[:SURFACE_VERTEX_COUNT],
        np.array(iris_circles),
        head_direction,
    )


def mirror_portrait(portrait: Portrait) -> Portrait:
    """Return `portrait` flipped horizontally, with its left and right landmarks swapped."""
    swapped_landmarks = portrait.landmarks[MIRROR_INDICES[:SURFACE_VERTEX_COUNT]]
    return Portrait(
        portrait.image_gray[:, ::-1].copy(),
        swapped_landmarks * (-1, 1) + (_MAX_COORDINATE_PX, 0),
        portrait.iris_circles[::-1] * (-1, 1, 1) + (_MAX_COORDINATE_PX, 0, 0),
        portrait.head_direction * (-1, 1),
    )


def _inpaint_iris(image: np.ndarray, contour: np.ndarray, iris_circle: np.ndarray) -> None:
    """Replace `iris_circle` (3,) in `image` by interpolating the sclera on either side of it.

    The interpolation follows the lids of `contour` (16, 2), which preserves the upper lid's shadow
    and the lower lid's margin. Any remnant of the iris would leak the eyeball center.
    """
    curves = [subdivide_curve(contour[lid]) for lid in (UPPER_LID, LOWER_LID)]
    upper_lid, lower_lid = (curve[np.argsort(curve[:, 0])].T for curve in curves)
    first_row = int(np.clip(contour[:, 1].min() - _INPAINTING_MARGIN_PX, 0, _MAX_COORDINATE_PX))
    row_count = int(np.ptp(contour[:, 1])) + 2 * _INPAINTING_MARGIN_PX
    rows = slice(first_row, min(first_row + row_count, NORMALIZED_SIZE_PX))
    y, x = np.mgrid[rows, :NORMALIZED_SIZE_PX].astype(np.float32)
    upper_y = np.interp(x, *upper_lid)
    lower_y = np.interp(x, *lower_lid)
    clipped_y = y.clip(upper_y, lower_y)
    opening_fractions = (clipped_y - upper_y) / np.maximum(lower_y - upper_y, 1)

    def sample_sclera(source_x: float) -> np.ndarray:
        top = np.interp(source_x, *upper_lid)
        bottom = np.interp(source_x, *lower_lid)
        source_y = (top + opening_fractions * (bottom - top) + y - clipped_y).astype(np.float32)
        return cv2.remap(image, np.full_like(x, source_x), source_y, cv2.INTER_LINEAR)

    center_x = iris_circle[0]
    half_width = iris_circle[2] + 4
    left_sclera = sample_sclera(center_x - half_width)
    right_sclera = sample_sclera(center_x + half_width)
    right_weights = linear_step(x, center_x - half_width, center_x + half_width)
    alpha_x = linear_step(np.abs(x - center_x), half_width + 1, half_width - 1)
    alpha_y = linear_step(np.abs(y - clipped_y), 5, 2.5)
    sclera = left_sclera + right_weights * (right_sclera - left_sclera)
    image[rows] += alpha_x * alpha_y * (sclera - image[rows])


def _fit_iris_circle(
    image_gray: np.ndarray, iris_landmarks: np.ndarray, contour: np.ndarray
) -> np.ndarray:
    """Return the x, y and radius near `iris_landmarks` (5, 2) with the largest outward gradient.

    Only the part of the circle that is inside the eye's `contour` (16, 2) counts.
    """
    outline = np.concatenate(
        [subdivide_curve(contour[UPPER_LID]), subdivide_curve(contour[LOWER_LID])[::-1]]
    )
    opening_mask = cv2.erode(rasterize_mask(image_gray.shape, outline), np.ones((5, 5)))
    initial_radius = np.linalg.norm(iris_landmarks[1] - iris_landmarks[3]) / 2 - 1
    initial_circle = [*iris_landmarks[0], initial_radius]
    offsets_px = np.arange(-3, 3.1, 0.25)
    search_grid = np.stack(np.meshgrid(offsets_px, offsets_px, offsets_px), -1).reshape(-1, 3)
    candidates = search_grid + initial_circle

    def sample_circles(image: np.ndarray, radius_offset: float) -> np.ndarray:
        points = candidates[:, None, :2] + (candidates[:, None, 2:] + radius_offset) * UNIT_CIRCLE
        return cv2.remap(image, points.astype(np.float32), None, cv2.INTER_LINEAR)

    visibility = sample_circles(opening_mask, 0)[len(candidates) // 2]
    gradients = (sample_circles(image_gray, 1.5) - sample_circles(image_gray, -1.5)).clip(0) ** 0.5
    squared_deviations = ((candidates - initial_circle) ** 2).sum(axis=1)
    scores = gradients @ visibility / (visibility.sum() + 1) - 0.015 * squared_deviations
    return candidates[np.argmax(scores)]


def mix_portrait_shapes(first: Portrait, second: Portrait, third: Portrait) -> Portrait:
    """Return the image of `first` with a linear combination of its shape, `second`'s and `third`'s.

    New shapes keep the network from memorizing subjects. The weights sum to 1 and so do their
    squares, so the mixtures have the mean and the variance of the real subjects.
    """

    def mix_arrays(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
        return (2 * a + 2 * b - c) / 3

    return Portrait(
        first.image_gray,
        mix_arrays(first.landmarks, second.landmarks, third.landmarks),
        mix_arrays(first.iris_circles, second.iris_circles, third.iris_circles),
        mix_arrays(first.head_direction, second.head_direction, third.head_direction),
    )


def transfer_shape_and_texture(
    seed: tuple[int, ...], shape_source: Portrait, texture_source: Portrait
) -> tuple[Identity, SkinTexture]:
    """Return an identity with the shape of `shape_source`, and the texture of `texture_source`.

    What a portrait does not show, such as depth, comes from the procedural identity of `seed`.
    """
    rng = np.random.default_rng([*seed, 8])
    base = sample_identity(*seed)
    face_xy_mm = (shape_source.landmarks - _IMAGE_CENTER_PX) / _PIXELS_PER_MM
    iris_circles_mm = (
        shape_source.iris_circles - (_IMAGE_CENTER_PX, _IMAGE_CENTER_PX, 0)
    ) / _PIXELS_PER_MM
    iris_circles_mm -= (0, 0.35, 0.1)  # The lower lid's edge biases a fitted circle downward.
    xy_scales = rng.normal(0.96, 0.035) * rng.normal(1, 0.035, 2)
    face_vertices = np.column_stack(
        [face_xy_mm * xy_scales, base.vertices[:SURFACE_VERTEX_COUNT, 2]]
    )

    horizontal_kappa = base.eyes.kappa_rad[0]
    iris_offsets = (
        np.sin(horizontal_kappa) * base.eyes.limbus_distance * np.array([(-1, 0), (1, 0)])
    )
    eyeball_xy = iris_circles_mm[:, :2] * xy_scales - iris_offsets
    eyeball_centers = np.column_stack([eyeball_xy, base.eyes.eyeball_centers[:, 2]])
    eyes = replace(
        base.eyes,
        eyeball_centers=eyeball_centers + rng.normal(0, 0.1, (2, 3)),
        iris_radius=iris_circles_mm[:, 2].mean() * xy_scales.mean() * rng.normal(1, 0.03),
        kappa_rad=(horizontal_kappa, 0.0),
        rest_gaze=_FRONTAL_GAZE,
    )

    # The height of the inner corner depends more on ancestry than on gaze, so it is randomized.
    contours = face_vertices[EYE_CONTOURS]
    inner_corner_drop_mm = rng.normal(0.1, 0.6)
    for contour in contours:
        contour[:, 1] += inner_corner_drop_mm * compute_lid_fractions(contour) ** 4
    vertices = deform_to_eye_contours(extend_face_to_head(face_vertices), contours)
    skin_color = _measure_skin_color(texture_source)
    identity = replace(base, vertices=vertices, eyes=eyes, skin_color=skin_color)
    return identity, _convert_to_texture(texture_source)


def _measure_skin_color(portrait: Portrait) -> np.ndarray:
    """Return the (3,) median color of `portrait` below the eyes."""
    landmarks = portrait.landmarks[np.ravel(pair_with_mirrored(UNDER_EYE))]
    x, y = np.rint(landmarks).astype(int).clip(0, _MAX_COORDINATE_PX).T
    return np.full(3, np.median(portrait.image_gray[y, x]))


def _convert_to_texture(portrait: Portrait) -> SkinTexture:
    """Return the image of `portrait` with a texture coordinate for every head vertex."""
    face_xy_mm = (portrait.landmarks - _IMAGE_CENTER_PX) / _PIXELS_PER_MM
    face_vertices = np.column_stack([face_xy_mm, CANONICAL_FACE_VERTICES[:, 2]])
    uv_px = extend_face_to_head(face_vertices)[:, :2] * _PIXELS_PER_MM + _IMAGE_CENTER_PX
    image_rgb = cv2.cvtColor(portrait.image_gray, cv2.COLOR_GRAY2RGB)
    return SkinTexture(image_rgb.astype(np.float32), uv_px, is_photograph=True)
