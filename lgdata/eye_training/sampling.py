"""The mixture of rendered, redirected and labeled real eyes that the network is trained on."""

from pathlib import Path

import numpy as np

from lgdata.eye_training.examples import EXAMPLE_DTYPE
from lgdata.eye_training.portraits import Portrait
from lgdata.eye_training.preprocessing import PreprocessedPhotos, load_preprocessed_photos
from lgdata.eye_training.redirection import redirect_gaze
from lgdata.eye_training.synthesis import render_examples
from lgdata.geometry.eye_patches import LOWER_LID_INDEX, MESH_INDICES, UPPER_LID_INDEX
from lgdata.io.files import write_atomically

# In addition to the two rendered eyes of each face.
_REDIRECTED_EYES_PER_FACE = 1.2
_STATE_EYES_PER_FACE = 0.55
_PORTRAIT_EYE_FRACTION = 0.1  # Of the eyes that look at the camera. Portraits are few, but sharp.
_MAX_OPENING_Z_SCORE = 2.0  # Limits the weight of the widest eyes.
_MAX_MEAN_SHIFT_SD = 1.0
_LID_INDICES = [UPPER_LID_INDEX, LOWER_LID_INDEX]


def write_examples(
    output_path: Path,
    seed: int,
    face_count: int,
    portrait_paths: tuple[Path, ...],
    snapshot_paths: tuple[Path, ...],
) -> None:
    """Write the eyes of `face_count` rendered faces, and real eyes, to `output_path`.

    `portrait_paths` and `snapshot_paths` are outputs of `preprocess_photos`.
    """
    portraits = load_preprocessed_photos(portrait_paths)
    snapshots = load_preprocessed_photos(snapshot_paths)
    rng = np.random.default_rng([seed, 11])

    snapshot_portraits = []
    if snapshots.portraits:
        weights = compute_opening_weights(
            _measure_portrait_openings(snapshots.portraits),
            _measure_portrait_openings(portraits.portraits),
        )
        indices = rng.choice(len(weights), face_count, p=weights)
        snapshot_portraits = [snapshots.portraits[index] for index in indices]
    parts = [render_examples(seed, face_count, portraits.portraits, snapshot_portraits)]

    redirected_count = round(_REDIRECTED_EYES_PER_FACE * face_count)
    sources = sample_frontal_examples(portraits, snapshots, redirected_count, rng)
    parts.append(np.array([redirect_gaze(record, rng) for record in sources], EXAMPLE_DTYPE))

    if len(snapshots.state_examples):
        parts.append(rng.choice(snapshots.state_examples, round(_STATE_EYES_PER_FACE * face_count)))
    with write_atomically(output_path) as temporary_path:
        np.save(temporary_path, np.concatenate(parts))


def sample_frontal_examples(
    portraits: PreprocessedPhotos,
    snapshots: PreprocessedPhotos,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `count` real eyes that look at the camera, as an array of `EXAMPLE_DTYPE`."""
    examples = rng.choice(portraits.frontal_examples, count)
    if len(snapshots.frontal_examples):
        weights = compute_opening_weights(
            _measure_example_openings(snapshots.frontal_examples),
            _measure_example_openings(portraits.frontal_examples),
        )
        snapshot_count = round((1 - _PORTRAIT_EYE_FRACTION) * count)
        examples[:snapshot_count] = rng.choice(
            snapshots.frontal_examples, snapshot_count, p=weights
        )
    return examples


def write_frontal_examples(
    output_path: Path,
    count: int,
    portrait_paths: tuple[Path, ...],
    snapshot_paths: tuple[Path, ...],
) -> None:
    """Write `count` unwarped real eyes to `output_path`. The paths are as in `write_examples`."""
    portraits = load_preprocessed_photos(portrait_paths)
    snapshots = load_preprocessed_photos(snapshot_paths)
    examples = sample_frontal_examples(portraits, snapshots, count, np.random.default_rng(13))
    with write_atomically(output_path) as temporary_path:
        np.save(temporary_path, examples)


def compute_opening_weights(openings: np.ndarray, reference_openings: np.ndarray) -> np.ndarray:
    """Return probabilities that move the mean of `openings` to that of `reference_openings`.

    Subjects smile and squint in snapshots, which raises the lower lid. A network that takes such
    eyes as typical predicts too high a gaze for relaxed ones. The weights are an exponential tilt,
    which shifts a normal distribution and preserves its variance.
    """
    standard_deviation = openings.std() or 1
    z_scores = (openings - openings.mean()) / standard_deviation
    shift = (reference_openings.mean() - openings.mean()) / standard_deviation
    weights = np.exp(
        np.clip(shift, -_MAX_MEAN_SHIFT_SD, _MAX_MEAN_SHIFT_SD)
        * z_scores.clip(-_MAX_OPENING_Z_SCORE, _MAX_OPENING_Z_SCORE)
    )
    return weights / weights.sum()


def _measure_example_openings(examples: np.ndarray) -> np.ndarray:
    """Return the (n,) distances between the lids of `examples`, in their pixels."""
    return np.diff(examples["landmarks"][:, _LID_INDICES, 1].astype(float))[:, 0]


def _measure_portrait_openings(portraits: list[Portrait]) -> np.ndarray:
    """Return the (n,) mean distances between the lids of `portraits`, in normalized pixels."""
    lid_y = [portrait.landmarks[MESH_INDICES[:, _LID_INDICES], 1] for portrait in portraits]
    return np.diff(lid_y).mean(axis=(1, 2))
