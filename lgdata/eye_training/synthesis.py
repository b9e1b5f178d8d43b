"""Rendering of training examples with ground-truth landmarks and gaze."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np

from lgdata.eye_training.examples import (
    EXAMPLE_DTYPE,
    EXAMPLE_PIXELS_PER_MM,
    Example,
    classify_eye_state,
    crop_example,
)
from lgdata.eye_training.portraits import (
    Portrait,
    mirror_portrait,
    mix_portrait_shapes,
    transfer_shape_and_texture,
)
from lgdata.geometry.camera import build_camera_matrix
from lgdata.geometry.directions import angles_to_vectors, angular_error, compute_look_at_rotation
from lgdata.geometry.eye_patches import AXIS_SIGNS, MESH_INDICES
from lgdata.render.compositor import render_head
from lgdata.render.faces import get_textured_identity
from lgdata.render.identity import Identity
from lgdata.render.posing import pose_head
from lgdata.render.scene import OCCLUDERS, SceneParameters, compute_head_rotation
from lgdata.render.texture import SkinTexture

_EYE_STRIP_SHAPE = (88, 280)  # Only this part of a face is rendered.
# The other faces take shape and texture from portraits.
_PROCEDURAL_FACE_FRACTION = 0.3
_SNAPSHOT_FACE_FRACTION = 0.4
_SCENES_PER_PROCEDURAL_IDENTITY = 4
_GLASSES_PROBABILITY = 0.35
_MESH_HEAD_ROTATION_GAIN = np.array([0.87, 0.8])  # The face mesh underestimates head rotation.
_MAX_EYE_IN_HEAD_DEG = 48
_CANONICAL_INTEROCULAR_MM = 62.5


def render_examples(
    seed: int, face_count: int, portraits: Sequence[Portrait], snapshots: Sequence[Portrait]
) -> np.ndarray:
    """Render both eyes of `face_count` faces, as an array of `EXAMPLE_DTYPE`.

    `seed` determines the faces. `portraits` are few, so their shapes are mixed. `snapshots` are
    many or none, and keep their own shapes.
    """
    rng = np.random.default_rng([seed, 9])
    examples: list[Example] = []
    for face_index in range(face_count):
        if face_index < _PROCEDURAL_FACE_FRACTION * face_count:
            identity_index = face_index // _SCENES_PER_PROCEDURAL_IDENTITY
            identity, texture = get_textured_identity((seed, identity_index, 1))
            # The face mesh attributes some of the variation in face shape to head pitch.
            head_direction_bias = rng.normal((0, -0.02), (0.02, 0.08))
        elif snapshots and face_index >= (1 - _SNAPSHOT_FACE_FRACTION) * face_count:
            snapshot = _sample_portrait(snapshots, rng)
            identity, texture = transfer_shape_and_texture(
                (seed, face_index, 2), shape_source=snapshot, texture_source=snapshot
            )
            head_direction_bias = snapshot.head_direction
        else:
            parents = [_sample_portrait(portraits, rng) for _ in range(3)]
            mixed_portrait = mix_portrait_shapes(*parents)
            identity, texture = transfer_shape_and_texture(
                (seed, face_index, 2), shape_source=mixed_portrait, texture_source=parents[0]
            )
            head_direction_bias = mixed_portrait.head_direction
        identity = replace(identity, has_glasses=rng.random() < _GLASSES_PROBABILITY)
        scene = _sample_training_scene((seed, face_index), identity, rng)
        examples.extend(_render_eye_pair(identity, scene, texture, head_direction_bias))
    return np.array(examples, EXAMPLE_DTYPE)


def _sample_portrait(portraits: Sequence[Portrait], rng: np.random.Generator) -> Portrait:
    """Return one of `portraits`, mirrored half of the time."""
    portrait = portraits[int(rng.integers(len(portraits)))]
    return mirror_portrait(portrait) if rng.integers(2) else portrait


def _sample_training_scene(
    seed: tuple[int, ...], identity: Identity, rng: np.random.Generator
) -> SceneParameters:
    """Sample a scene whose camera frames the eyes of `identity` at the scale of an example."""
    position = np.array([0, 0, np.exp(rng.uniform(np.log(400), np.log(2500)))])
    is_wide_pose = rng.random() < 0.4
    pitch, yaw = rng.uniform(-1, 1, 2) * (48, 68) if is_wide_pose else rng.normal(0, (13, 21))
    rotation = compute_head_rotation([pitch, yaw, 0], position)
    gaze = _sample_gaze(rotation, rng)

    eyeball_centers = identity.eyes.eyeball_centers
    # Normalization scales every face to about the size of the canonical face.
    size_correction = (_CANONICAL_INTEROCULAR_MM / np.ptp(eyeball_centers[:, 0])) ** 0.6
    focal_length = EXAMPLE_PIXELS_PER_MM * position[2] * size_correction
    eye_midpoint = position + rotation @ eyeball_centers.mean(axis=0) - 6 * rotation[:, 2]
    image_center = np.array(_EYE_STRIP_SHAPE[::-1]) / 2
    principal_point = image_center - focal_length * eye_midpoint[:2] / eye_midpoint[2]
    return SceneParameters(
        seed,
        _EYE_STRIP_SHAPE,
        build_camera_matrix(focal_length, focal_length, *principal_point),
        rotation,
        position,
        gaze,
        target_distance_mm=np.exp(rng.uniform(np.log(400), np.log(4000))),
        blink=min(rng.uniform(0.5, 1.5), 1) if rng.random() < 0.08 else rng.normal(0, 0.035),
        smile=rng.uniform(0.3, 1.5) if rng.random() < 0.07 else 0,
        brow_raise_mm=rng.normal(0, 1.5),
        occluder=str(rng.choice(OCCLUDERS, p=(0.5, 0.25, 0.25))) if rng.random() < 0.08 else None,
    )


def _sample_gaze(head_rotation: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample a (3,) gaze in the camera frame for a head with `head_rotation`.

    The distribution is a mixture: around the head's forward vector (10%), uniform over the range
    of the eyes (70%), and around the camera (20%) where the eyes can reach that direction.
    """
    near_frontal_gaze = angles_to_vectors(np.radians(rng.normal(0, 18, 2)))
    mixture_draw = rng.random()
    if mixture_draw < 0.1:
        return head_rotation @ near_frontal_gaze
    if (
        mixture_draw < 0.8
        or angular_error(near_frontal_gaze, -head_rotation[:, 2]) > _MAX_EYE_IN_HEAD_DEG
    ):
        azimuth = rng.uniform(0, 2 * np.pi)
        radius = rng.random() ** 0.5
        eye_in_head_deg = (38 * radius * np.sin(azimuth) - 3, 46 * radius * np.cos(azimuth))
        return head_rotation @ angles_to_vectors(np.radians(eye_in_head_deg))
    return near_frontal_gaze


def _render_eye_pair(
    identity: Identity,
    scene: SceneParameters,
    texture: SkinTexture,
    head_direction_bias: np.ndarray,
) -> Iterator[Example]:
    """Render `identity` in `scene`, and yield an example for each eye.

    `head_direction_bias` (2,) is the face mesh's estimate of the head direction in a frontal view.
    """
    head_direction = head_direction_bias - _MESH_HEAD_ROTATION_GAIN * scene.rotation[:2, 2]
    head = pose_head(identity, scene)
    rendered = render_head(head, texture)
    image_gray = cv2.cvtColor(rendered.image_rgb, cv2.COLOR_RGB2GRAY)
    eye_landmarks = head.true_mesh()[MESH_INDICES]
    for eye_index, (eyeball, axis_signs) in enumerate(zip(head.eyeballs, AXIS_SIGNS, strict=True)):
        image, landmarks = crop_example(image_gray, eye_landmarks[eye_index], axis_signs)
        camera_to_ray = compute_look_at_rotation(head.to_camera(eyeball.center))
        optical_axis = camera_to_ray @ scene.rotation @ -eyeball.axes[2]
        yield Example(
            image,
            landmarks,
            optical_axis * (*axis_signs, 1),
            head_direction * axis_signs,
            classify_eye_state(
                head.compute_opening_mm(eye_index), rendered.visible_fractions[eye_index]
            ),
            has_exact_landmarks=True,
        )
