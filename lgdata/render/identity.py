"""A synthetic identity: head shape, eye anatomy and colors.

Lengths are millimeters in the face model's frame. docs/synthetic.md gives the sources.
"""

from dataclasses import dataclass

import numpy as np

from lgdata.render.eyelids import shape_eyelids
from lgdata.render.topology import (
    BROW_BOTTOM,
    BROW_TOP,
    EYE_CONTOURS,
    HEAD_VERTICES,
    INNER_CORNER,
    LID_FOLD,
    OUTER_CORNER,
    OUTER_LIPS,
    compute_falloff,
    pair_with_mirrored,
)

_X, _Y, _Z = np.eye(3)
_OUTWARD = np.sign(HEAD_VERTICES[:, :1]) * _X
_EYE_WEIGHTS = compute_falloff([33, 159, 133, 362, 386, 263], 9)
_BROW_INDICES = [index for brow in pair_with_mirrored(BROW_TOP + BROW_BOTTOM) for index in brow]
_BROW_WEIGHTS = compute_falloff([*_BROW_INDICES, 9], 9, 6)
_LID_FOLD_INDICES = [index for fold in pair_with_mirrored(LID_FOLD[2:7]) for index in fold]
_OFFSETS_FROM_EYE = HEAD_VERTICES - (31.5 * _OUTWARD - 14 * _Y)
_LOWER_FACE_WEIGHTS = np.clip((HEAD_VERTICES[:, 1:2] + 5) / 110, 0, 1)
_UPPER_FACE_WEIGHTS = np.clip((-HEAD_VERTICES[:, 1:2] - 20) / 20, 0, 1)

# For each blend shape: the (k, 3) vertex displacements at a coefficient of 1, and the mean and the
# standard deviation of the coefficient. The means move the canonical face toward the meshes that
# the face landmarker predicts for real portraits.
_BLEND_SHAPES = {
    "width": (HEAD_VERTICES * _X, 0.0, 0.045),
    "depth": (HEAD_VERTICES * _Z, 0.0, 0.06),
    "cheek width": (compute_falloff([234, 454, 93, 323], 35) * _OUTWARD, -2.0, 3.0),
    "jaw width": (compute_falloff([172, 397], 28) * _OUTWARD, -1.0, 4.0),
    "lower face": (_LOWER_FACE_WEIGHTS * _Y, -3.3, 7.0),
    "chin": (compute_falloff([152], 25) * _Z, 0.0, 4.0),
    "nose length": (compute_falloff([1, 2], 17) * _Y, 0.0, 2.4),
    "nose tip": (compute_falloff([4], 13) * _Z, 1.0, 3.2),
    "nose width": (compute_falloff([64, 294], 10) * HEAD_VERTICES * _X, 0.04, 0.12),
    "nose bridge": (compute_falloff([6, 168], 8, 14) * _Z, 0.5, 2.2),
    "nose bend": (compute_falloff([1], 16) * _X, 0.0, 0.9),
    "brow height": (_BROW_WEIGHTS * _Y, 0.5, 3.6),
    "upper face": (_UPPER_FACE_WEIGHTS * _Y, -1.5, 3.0),
    "brow ridge": (_BROW_WEIGHTS * _Z, 0.5, 1.5),
    "eye spacing": (_EYE_WEIGHTS * _OUTWARD, 0.1, 1.3),
    "eye width": (_EYE_WEIGHTS * _OFFSETS_FROM_EYE * _X, 0.15, 0.085),
    "eye slant": (_EYE_WEIGHTS * (_OFFSETS_FROM_EYE * _OUTWARD)[:, :1] * _Y, -0.03, 0.045),
    "eye depth": (_EYE_WEIGHTS * _Z, 0.0, 1.2),
    "eye skew": (_EYE_WEIGHTS * _OUTWARD[:, :1] * _Y, 0.0, 0.35),
    "hooded lids": (compute_falloff(_LID_FOLD_INDICES, 4) * (_Y - _Z), 0.5, 0.9),
    "mouth width": (compute_falloff(OUTER_LIPS, 10) * HEAD_VERTICES * _X, 0.03, 0.08),
    "lip height": (compute_falloff(OUTER_LIPS, 6) * (HEAD_VERTICES - 55 * _Y) * _Y, -0.05, 0.18),
}
_SHAPE_BASIS, _SHAPE_MEANS, _SHAPE_STDS = map(np.array, zip(*_BLEND_SHAPES.values(), strict=True))

# RGB, from light to dark.
_SKIN_PALETTE = np.array(
    [(240, 208, 196), (226, 180, 160), (204, 152, 122), (160, 112, 84), (104, 68, 52)]
)
_HAIR_PALETTE = np.array([(190, 160, 125), (130, 90, 60), (68, 48, 38), (32, 26, 24), (20, 18, 18)])
_IRIS_PALETTE = np.array([(105, 122, 140), (88, 92, 76), (72, 48, 32), (42, 28, 22), (24, 18, 17)])


@dataclass(frozen=True)
class EyeAnatomy:
    iris_radius: float
    eyeball_radius: float
    #: (2, 3)
    eyeball_centers: np.ndarray
    #: The angles by which the optical axis lies outward of, and below, the visual axis.
    kappa_rad: tuple[float, float]
    #: The vertical displacement of the upper and of the lower lid, as a multiple of the iris's
    #: displacement on an eyeball that rotates about a fixed center.
    lid_gains: tuple[float, float]
    #: Scales the length and the number of the lashes. About 1.
    lash_density: float
    #: (3,) the gaze direction at which the lids have their rest shape.
    rest_gaze: np.ndarray

    @property
    def limbus_distance(self) -> float:
        """The distance from the eyeball center to the plane of the limbus."""
        return float(np.sqrt(self.eyeball_radius**2 - self.iris_radius**2))


@dataclass(frozen=True)
class Identity:
    seed: tuple[int, ...]
    vertices: np.ndarray  # (k, 3) the head mesh with a neutral expression
    eyes: EyeAnatomy
    skin_color: np.ndarray  # (3,) RGB, from 0 to 255
    hair_color: np.ndarray
    iris_color: np.ndarray
    has_glasses: bool
    has_long_hair: bool


def sample_identity(*seed: int) -> Identity:
    """Sample the identity that `seed` determines."""
    rng = np.random.default_rng([*seed, 0])
    coefficients = rng.normal(size=len(_SHAPE_MEANS)).clip(-2.5, 2.5) * _SHAPE_STDS + _SHAPE_MEANS
    vertices = (HEAD_VERTICES + np.tensordot(coefficients, _SHAPE_BASIS, 1)) * rng.normal(
        0.92, 0.035
    )
    skin_darkness = rng.beta(1.1, 1.5)
    eyes = _sample_eye_anatomy(vertices, rng)
    vertices = shape_eyelids(vertices, eyes.eyeball_centers, rng)

    skin_color = _sample_color(_SKIN_PALETTE, skin_darkness, 0.015, rng)
    hair_color = _sample_color(_HAIR_PALETTE, rng.uniform(skin_darkness, 1), 0.04, rng)
    if rng.random() < 0.07:  # Gray hair.
        hair_color += 90
    iris_darkness = rng.uniform(min(1.5 * skin_darkness - 0.2, 0.75), 1)
    iris_color = _sample_color(_IRIS_PALETTE, iris_darkness, 0.06, rng)
    return Identity(
        seed,
        vertices,
        eyes,
        skin_color,
        hair_color,
        iris_color,
        has_glasses=rng.random() < 0.25,
        has_long_hair=rng.random() < 0.4,
    )


def _sample_color(
    palette: np.ndarray, darkness: float, channel_gain_std: float, rng: np.random.Generator
) -> np.ndarray:
    """Interpolate `palette` at `darkness`, from 0 to 1, and apply a random gain to each channel."""
    palette_darkness = np.linspace(0, 1, len(palette))
    color = [np.interp(darkness, palette_darkness, channel) for channel in palette.T]
    return color * rng.normal(1, channel_gain_std, 3)


def _sample_eye_anatomy(vertices: np.ndarray, rng: np.random.Generator) -> EyeAnatomy:
    """Sample eyeballs that fit behind the eye corners of `vertices` (k, 3)."""
    # The iris lies slightly in front of the inner corner, and well in front of the outer corner.
    outward, upward, forward = rng.normal((0.15, 2.7, 4.2), (0.55, 0.45, 0.6))
    offsets = np.array([(-outward, -upward, 10.5 - forward), (outward, -upward, 10.5 - forward)])
    corner_midpoints = vertices[EYE_CONTOURS[:, [OUTER_CORNER, INNER_CORNER]]].mean(axis=1)
    return EyeAnatomy(
        iris_radius=rng.normal(11.7, 0.45) / 2,
        eyeball_radius=rng.normal(12, 0.3),
        eyeball_centers=corner_midpoints + offsets + rng.normal(0, 0.13, (2, 3)),
        kappa_rad=(np.radians(rng.normal(5, 1.3)), np.radians(rng.normal(0, 0.9))),
        lid_gains=(rng.normal(1.26, 0.1), rng.normal(0.58, 0.08)),
        lash_density=rng.uniform(0.4, 1.5),
        rest_gaze=-_Z,
    )
