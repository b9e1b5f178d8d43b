"""Posing an identity in a scene: expression, eyeball rotation, and lids that follow the gaze."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lgdata.geometry.directions import (
    angles_to_vectors,
    compute_look_at_rotation,
    vectors_to_angles,
)
from lgdata.geometry.face import IRIS_UNIT_OFFSETS, SURFACE_VERTEX_COUNT
from lgdata.render.eyelids import compute_arch, compute_lid_fractions, deform_to_eye_contours
from lgdata.render.glasses import Glasses, sample_glasses
from lgdata.render.identity import EyeAnatomy, Identity
from lgdata.render.scene import SceneParameters
from lgdata.render.topology import (
    BROW_TOP,
    EYE_CONTOURS,
    HEAD_UV,
    HEAD_VERTICES,
    INNER_CORNER,
    LOWER_LID,
    LOWER_LID_CENTER,
    OUTER_CORNER,
    UPPER_LID,
    UPPER_LID_CENTER,
    compute_falloff,
    pair_with_mirrored,
)

_X, _Y, _Z = np.eye(3)
_IS_BELOW_MOUTH = HEAD_UV[:, 1:] > HEAD_UV[[13, 14], 1].mean()
_JAW_WEIGHTS = _IS_BELOW_MOUTH * compute_falloff([14, 17, 200, 152], 16, 25)
_LOWER_LIP_WEIGHTS = _IS_BELOW_MOUTH * compute_falloff([14, 17], 13, 12)
_BROW_WEIGHTS = compute_falloff(
    [index for brow in pair_with_mirrored(BROW_TOP) for index in brow] + [9], 10, 8
)
_SMILE_BLEND_SHAPE = compute_falloff([61, 291], 14) * (
    np.sign(HEAD_VERTICES[:, :1]) * 6 * _X - 5.5 * _Y + 4 * _Z
)
_SMILE_BLEND_SHAPE -= compute_falloff([205, 425], 14) * 2 * (_Y + _Z)

# An eye pitches about a point in front of its center, so the center translates by this much per
# unit of the gaze vector's x and y. That point is 12.2 mm behind the corneal apex (Fry and Hill
# 1963), and so 9 mm behind the iris.
_EYEBALL_TRANSLATION_MM = np.array([-0.2, -1.5, 0.0])
_LID_THICKNESS_MM = 1.4


@dataclass(frozen=True)
class Eyeball:
    center: np.ndarray  # (3,)
    axes: np.ndarray  # (3, 3) rows: right, down, and backward along the optical axis
    iris_center: np.ndarray  # (3,) the center of the limbus


@dataclass(frozen=True)
class PosedHead:
    """The ground truth of one image. Positions are millimeters in the face model's frame."""

    identity: Identity
    shot: SceneParameters
    vertices: np.ndarray  # (k, 3)
    eyeballs: list[Eyeball]  # The eye on the image's left is first.
    glasses: Glasses | None

    def to_camera(self, points: np.ndarray) -> np.ndarray:
        """Transform `points` (..., 3) to the camera frame."""
        return points @ self.shot.rotation.T + self.shot.position

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Project `points` (..., 3) to (..., 2) image coordinates."""
        matrix, offset = self._affine_projection
        homogeneous = points @ matrix + offset
        return homogeneous[..., :2] / homogeneous[..., 2:]

    @cached_property
    def _affine_projection(self) -> tuple[np.ndarray, np.ndarray]:
        scene = self.shot
        return (scene.camera_matrix @ scene.rotation).T, scene.camera_matrix @ scene.position

    def project_eye_points(self, eye_index: int, points: np.ndarray) -> np.ndarray:
        """Project `points` (k, 3) of eye `eye_index` to (k, 2) pixels, through any glasses."""
        points_px = self.to_pixels(points)
        if self.glasses is None:
            return points_px
        return self.glasses.refract_points(eye_index, points_px, self.to_pixels)

    def compute_iris_landmarks(self, eye_index: int) -> np.ndarray:
        """Return the (5, 3) iris center and limbus points of `eye_index`, in MediaPipe's order."""
        eyeball = self.eyeballs[eye_index]
        return (
            eyeball.iris_center
            + IRIS_UNIT_OFFSETS * self.identity.eyes.iris_radius @ eyeball.axes[:2]
        )

    def compute_opening_mm(self, eye_index: int) -> float:
        """Return the vertical distance between the centers of the lids of `eye_index`."""
        y = self.vertices[EYE_CONTOURS[eye_index], 1]
        return float(y[LOWER_LID_CENTER] - y[UPPER_LID_CENTER])

    def true_mesh(self) -> np.ndarray:
        """Return the (478, 2) ground-truth mesh in pixels, including occluded landmarks."""
        face_px = self.to_pixels(self.vertices[:SURFACE_VERTEX_COUNT])
        for eye_index, contour_indices in enumerate(EYE_CONTOURS):
            face_px[contour_indices] = self.project_eye_points(
                eye_index, self.vertices[contour_indices]
            )
        irises_px = [
            self.project_eye_points(eye_index, self.compute_iris_landmarks(eye_index))
            for eye_index in (0, 1)
        ]
        return np.concatenate([face_px, *irises_px])


def pose_head(identity: Identity, scene: SceneParameters) -> PosedHead:
    """Apply the expression of `scene` to `identity`, and converge its eyes on the gaze target."""
    rng = np.random.default_rng([*scene.seed, 5])
    eyes = identity.eyes
    gaze_in_head = scene.gaze @ scene.rotation
    gaze_offset = gaze_in_head - eyes.rest_gaze

    vertices = identity.vertices + scene.smile * _SMILE_BLEND_SHAPE
    # The second term closes the lips, which are parted in the canonical face.
    vertices += (scene.jaw_opening_mm * _JAW_WEIGHTS - 5 * _LOWER_LIP_WEIGHTS) * _Y
    vertices -= (scene.brow_raise_mm + 5 * max(-gaze_offset[1] - 0.2, 0)) * _BROW_WEIGHTS * _Y

    centers = eyes.eyeball_centers + _EYEBALL_TRANSLATION_MM * gaze_offset
    target = centers.mean(axis=0) + gaze_in_head * scene.target_distance_mm
    horizontal_kappa, vertical_kappa = eyes.kappa_rad
    eyeballs = []
    for outward_sign, center in zip((1, -1), centers, strict=True):
        optical_angles = vectors_to_angles(target - center) + (
            -vertical_kappa,
            outward_sign * horizontal_kappa,
        )
        axes = compute_look_at_rotation(-angles_to_vectors(optical_angles))
        eyeballs.append(Eyeball(center, axes, center - eyes.limbus_distance * axes[2]))

    squint_mm = 1.3 * max(scene.smile, 0) + rng.normal(0, 0.2)
    iris_offset_mm = gaze_offset * eyes.limbus_distance
    contours = []
    for rest_contour, eyeball in zip(identity.vertices[EYE_CONTOURS], eyeballs, strict=True):
        contour = _pose_eye_contour(rest_contour, eyes, iris_offset_mm, scene.blink, squint_mm)
        contour[:, 2] = _compute_contour_depth(contour, eyeball, eyes)
        contours.append(contour)
    vertices = deform_to_eye_contours(vertices, np.array(contours))
    return PosedHead(identity, scene, vertices, eyeballs, sample_glasses(identity, scene))


def _pose_eye_contour(
    rest_contour: np.ndarray,
    eyes: EyeAnatomy,
    iris_offset_mm: np.ndarray,
    blink: float,
    squint_mm: float,
) -> np.ndarray:
    """Return `rest_contour` (16, 3) moved in x and y by `iris_offset_mm` (3,) and `blink`."""
    contour = rest_contour.copy()
    lid_fractions = compute_lid_fractions(rest_contour)
    dx, dy = iris_offset_mm[:2]
    arch = compute_arch(lid_fractions) ** 0.8
    # The inner corner is attached to the bone, and the outer corner much less so.
    corner_gain = (0.7 if dy > 0 else 0.55) * (1 - 0.85 * lid_fractions)
    # The upper lid descends further than the iris, but the brow limits how far it rises.
    direction_gain = 1 if dy > 0 else 0.85
    upper_dy = eyes.lid_gains[0] * dy * direction_gain + 0.3 * squint_mm
    lower_dy = eyes.lid_gains[1] * dy * direction_gain - squint_mm
    is_upper = np.arange(len(contour)) > INNER_CORNER
    contour[:, 1] += arch * np.where(is_upper, upper_dy, lower_dy) + (1 - arch) * corner_gain * dy
    # The cornea lifts the upper lid where it passes under it, which shifts the arch sideways.
    contour[:, 0] += dx * (0.05 + arch * np.where(is_upper, 0.16, 0.08))
    lower_y = np.interp(
        lid_fractions[UPPER_LID], np.sort(lid_fractions[LOWER_LID]), contour[LOWER_LID, 1]
    )
    opening_mm = (lower_y - contour[UPPER_LID, 1]).clip(0)
    contour[UPPER_LID, 1] = lower_y - opening_mm * (1 - blink)
    return contour


def _compute_contour_depth(contour: np.ndarray, eyeball: Eyeball, eyes: EyeAnatomy) -> np.ndarray:
    """Return the (16,) z at which `contour` (16, 3) rests on `eyeball` and its cornea."""
    lid_fractions = compute_lid_fractions(contour)
    arch = compute_arch(lid_fractions)
    squared_center_distances = ((contour - eyeball.center)[:, :2] ** 2).sum(axis=1)
    squared_iris_distances = ((contour - eyeball.iris_center)[:, :2] ** 2).sum(axis=1)
    lid_radius = eyes.eyeball_radius + _LID_THICKNESS_MM
    sphere_heights = np.sqrt((lid_radius**2 - squared_center_distances).clip(0))
    eyeball_depths = eyeball.center[2] - sphere_heights - np.exp(-squared_iris_distances / 25)
    corner_depths = (contour[OUTER_CORNER, 2] + 1.0, contour[INNER_CORNER, 2] - 0.5)
    arch_depths = np.interp(lid_fractions, [0, 1], corner_depths) - 3 * arch
    return np.minimum(arch_depths, np.where(arch > 0.05, eyeball_depths, np.inf))
