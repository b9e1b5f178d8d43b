"""The normalized camera: the paper's equations 1 to 4."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lgdata.geometry.camera import build_default_camera_matrix, warp_points
from lgdata.geometry.directions import get_forward_vector, normalize_vectors, rotate_vectors
from lgdata.geometry.face import CANONICAL_FACE_VERTICES, EYE_CORNER_INDICES, SURFACE_VERTEX_COUNT
from lgdata.geometry.partial_mesh import select_surface_indices, solve_partial_pose
from lgdata.geometry.pose import solve_pose

NORMALIZED_SIZE_PX = 448
NORMALIZED_FOCAL_LENGTH_PX = 960.0
NORMALIZED_DISTANCE_MM = 300.0
NORMALIZED_CAMERA_MATRIX = build_default_camera_matrix(
    (NORMALIZED_SIZE_PX, NORMALIZED_SIZE_PX), NORMALIZED_FOCAL_LENGTH_PX
)


@dataclass(frozen=True)
class NormalizedFaces:
    """A batch of n faces in the normalized camera. Unknown values are NaN."""

    mesh: np.ndarray  # (n, 478, 3) x, y and depth, normalized pixels
    warp: np.ndarray  # (n, 3, 3) M, from source image pixels to normalized pixels
    scale: np.ndarray  # (n,) normalized pixels per source image pixel, at the face
    rotation: np.ndarray  # (n, 3, 3) R_n
    face_center: np.ndarray  # (n, 3) t_h in the source camera, millimeters
    head_direction: np.ndarray  # (n, 3) unit vector in the normalized camera
    reprojection_error: np.ndarray  # (n,) normalized pixels
    head_rotation: np.ndarray  # (n, 3, 3) R_h in the source camera

    @property
    def gaze_origin(self) -> np.ndarray:
        """(n, 3) midpoint of the eyes in the source camera, in millimeters."""
        eye_midpoint = CANONICAL_FACE_VERTICES[EYE_CORNER_INDICES].mean(axis=0)
        return self.face_center + rotate_vectors(self.head_rotation, eye_midpoint)


def compute_normalizing_rotation(head_rotation: np.ndarray, face_center: np.ndarray) -> np.ndarray:
    """Return (n, 3, 3) R_n, which points the camera at the face and cancels its roll: equation 1.

    Args:
        head_rotation: (n, 3, 3) R_h.
        face_center: (n, 3) t_h.
    """
    forward = normalize_vectors(face_center)
    down = normalize_vectors(np.cross(forward, head_rotation[..., 0]))
    return np.stack([np.cross(down, forward), down, forward], axis=-2)


def compute_normalizing_warp(
    rotation: np.ndarray, face_center: np.ndarray, camera_matrices: np.ndarray
) -> np.ndarray:
    """Return (n, 3, 3) M, from source image pixels to normalized pixels: equation 2.

    Args:
        rotation: (n, 3, 3) R_n.
        face_center: (n, 3) t_h, in millimeters.
        camera_matrices: (n, 3, 3) matrices of the source cameras.
    """
    distance_mm = np.linalg.norm(face_center, axis=-1)
    row_scales = np.ones((*face_center.shape, 1))
    row_scales[..., :2, :] = distance_mm[..., None, None] / NORMALIZED_DISTANCE_MM
    return NORMALIZED_CAMERA_MATRIX @ (row_scales * rotation) @ np.linalg.inv(camera_matrices)


def normalize_meshes(
    meshes: np.ndarray, camera_matrices: np.ndarray, mesh_indices: Sequence[int] | None = None
) -> NormalizedFaces:
    """Fit head poses to `meshes`, and warp them into the normalized camera.

    Args:
        meshes: (n, 478, 3) undistorted landmarks, in source image pixels.
        camera_matrices: (n, 3, 3) matrices of the source cameras.
        mesh_indices: The points that were detected, if not all.
    """
    if mesh_indices is None or len(select_surface_indices(mesh_indices)) == SURFACE_VERTEX_COUNT:
        pose = solve_pose(meshes[:, :SURFACE_VERTEX_COUNT, :2], camera_matrices)
    else:
        pose = solve_partial_pose(meshes, camera_matrices, mesh_indices)
    rotation = compute_normalizing_rotation(pose.rotation, pose.translation)
    warp = compute_normalizing_warp(rotation, pose.translation, camera_matrices)
    warped_meshes, scale = _warp_meshes(warp, meshes)
    return NormalizedFaces(
        mesh=warped_meshes,
        warp=warp,
        scale=scale,
        rotation=rotation,
        face_center=pose.translation,
        head_direction=rotate_vectors(rotation, get_forward_vector(pose.rotation)),
        reprojection_error=pose.reprojection_error * scale,
        head_rotation=pose.rotation,
    )


def rescale_meshes(meshes: np.ndarray, camera_matrices: np.ndarray) -> NormalizedFaces:
    """Scale `meshes` from prenormalized images to the 448 px frame, without fitting head poses.

    `meshes` and `camera_matrices` are as for `normalize_meshes`.
    """
    face_count = len(meshes)
    warp = NORMALIZED_CAMERA_MATRIX @ np.linalg.inv(camera_matrices)
    warped_meshes, scale = _warp_meshes(warp, meshes)
    return NormalizedFaces(
        mesh=warped_meshes,
        warp=warp,
        scale=scale,
        rotation=np.tile(np.eye(3), (face_count, 1, 1)),
        face_center=np.full((face_count, 3), np.nan),
        head_direction=np.full((face_count, 3), np.nan),
        reprojection_error=np.full(face_count, np.nan),
        head_rotation=np.full((face_count, 3, 3), np.nan),
    )


def _warp_meshes(warp: np.ndarray, meshes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply `warp` to `meshes`, and return them with the (n,) scale factor at each face.

    Depth is multiplied by the same factor.
    """
    warped_xy = warp_points(warp, meshes[..., :2])
    centroids = np.column_stack(
        [meshes[..., 0].mean(axis=1), meshes[..., 1].mean(axis=1), np.ones(len(meshes))]
    )
    # A homography H scales areas by det(H) / w^3, where w is the homogeneous coordinate.
    with np.errstate(invalid="ignore"):
        scale = np.sqrt(np.linalg.det(warp) / rotate_vectors(warp, centroids)[:, 2] ** 3)
    warped_depth = meshes[..., 2:] * scale[:, None, None]
    return np.concatenate([warped_xy, warped_depth], axis=-1), scale
