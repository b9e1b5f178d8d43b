"""Head pose and mesh completion for a detector that gives only some of the 478 points."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from lgdata.geometry.camera import project_points
from lgdata.geometry.face import (
    CANONICAL_FACE_VERTICES,
    CORNER_SLICE,
    IRIS_SLICE,
    IRIS_UNIT_OFFSETS,
    LEFT_EYE_INDICES,
    LEFT_EYELID_INDICES,
    MESH_VERTEX_COUNT,
    RIGHT_EYE_INDICES,
    RIGHT_EYELID_INDICES,
    SURFACE_VERTEX_COUNT,
)
from lgdata.geometry.pose import HeadPose

MIN_POSE_POINT_COUNT = 6
# RMS distance of the points from their best plane. A flatter set has two poses that fit equally.
_MIN_POSE_THICKNESS_MM = 2.0
_IRIS_RADIUS_MM = 5.9
_EYES = [(LEFT_EYE_INDICES, LEFT_EYELID_INDICES), (RIGHT_EYE_INDICES, RIGHT_EYELID_INDICES)]


def _build_homogeneous_vertices() -> np.ndarray:
    """Return the (478, 4) canonical face, with each iris centered between its eyelids."""
    vertices = np.ones((MESH_VERTEX_COUNT, 4))
    vertices[:SURFACE_VERTEX_COUNT, :3] = CANONICAL_FACE_VERTICES
    for eye_indices, eyelid_indices in _EYES:
        iris_indices = list(eye_indices[IRIS_SLICE])
        vertices[iris_indices] = vertices[eyelid_indices].mean(axis=0)
        vertices[iris_indices, :2] += IRIS_UNIT_OFFSETS * _IRIS_RADIUS_MM
    return vertices


_HOMOGENEOUS_VERTICES = _build_homogeneous_vertices()


def select_surface_indices(mesh_indices: Sequence[int]) -> list[int]:
    """Return those of `mesh_indices` that move with the head, which the irises do not."""
    return [index for index in mesh_indices if index < SURFACE_VERTEX_COUNT]


def can_determine_pose(mesh_indices: Sequence[int]) -> bool:
    """Return True if `mesh_indices` have enough surface points, and those are not coplanar."""
    vertices = CANONICAL_FACE_VERTICES[select_surface_indices(mesh_indices)]
    if len(vertices) < MIN_POSE_POINT_COUNT:
        return False
    singular_values = np.linalg.svdvals(vertices - vertices.mean(axis=0))
    return bool(singular_values[-1] / np.sqrt(len(vertices)) >= _MIN_POSE_THICKNESS_MM)


def complete_mesh(points: np.ndarray, mesh_indices: Sequence[int]) -> np.ndarray:
    """Return a (478, 3) mesh that has the (k, 2 or 3) `points` at the k `mesh_indices`.

    The x and y of the other vertices come from an affine fit of the canonical face. They locate
    the skin and the eyelids roughly, and are never stored. Unknown depth is NaN.
    """
    indices = np.array(mesh_indices)
    is_surface = indices < SURFACE_VERTEX_COUNT
    affine = np.linalg.lstsq(_HOMOGENEOUS_VERTICES[indices[is_surface]], points[is_surface, :2])[0]
    fitted = _HOMOGENEOUS_VERTICES @ affine
    mesh = np.column_stack([fitted, np.full(MESH_VERTEX_COUNT, np.nan)])
    for eye_indices, eyelid_indices in _EYES:
        is_corner = np.isin(indices, eye_indices[CORNER_SLICE])
        if is_corner.any():
            offset = (points[is_corner, :2] - fitted[indices[is_corner]]).mean(axis=0)
            mesh[[*eye_indices[IRIS_SLICE], *eyelid_indices], :2] += offset
    mesh[indices, : points.shape[1]] = points
    return mesh


def solve_partial_pose(
    meshes: np.ndarray, camera_matrices: np.ndarray, mesh_indices: Sequence[int]
) -> HeadPose:
    """Fit the canonical face to the `mesh_indices` of (n, 478, 2 or 3) `meshes`, in pixels.

    As in `solve_pose`, the fit minimizes the reprojection error, and a failed one is NaN.
    """
    import cv2

    indices = select_surface_indices(mesh_indices)
    model = CANONICAL_FACE_VERTICES[indices]
    image_points = np.ascontiguousarray(meshes[:, indices, :2])
    rotation = np.full((len(meshes), 3, 3), np.nan)
    translation = np.full((len(meshes), 3), np.nan)
    for row, (points, matrix) in enumerate(zip(image_points, camera_matrices, strict=True)):
        with suppress(cv2.error):  # SQPnP rejects degenerate points with an assertion.
            is_solved, axis_angle, position = cv2.solvePnP(
                model, points, matrix, None, flags=cv2.SOLVEPNP_SQPNP
            )
            if is_solved:
                axis_angle, position = cv2.solvePnPRefineLM(
                    model, points, matrix, None, axis_angle, position
                )
                rotation[row] = cv2.Rodrigues(axis_angle)[0]
                translation[row] = position.ravel()
    camera_points = model @ rotation.mT + translation[:, None]
    residuals = project_points(camera_matrices, camera_points) - image_points
    error = np.sqrt((residuals**2).sum(axis=2).mean(axis=1))
    has_failed = ~(camera_points[..., 2].min(axis=1) > 0)
    for values in (rotation, translation, error):
        values[has_failed] = np.nan
    return HeadPose(rotation, translation, error)
