"""Samples to rows: read, detect, normalize, and transform the label."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from itertools import compress

import numpy as np

from lgdata.detect.batching import BATCH_SIZE, batch_images
from lgdata.detect.inference_cache import cache_inferences
from lgdata.detect.interface import Backend, DetectionInput, Face
from lgdata.errors import MissingImageError
from lgdata.extraction.image_headers import read_sample_headers
from lgdata.extraction.image_prefetch import ImageReadResult, read_sample_images
from lgdata.extraction.normalization import FaceMeasurements, normalize_faces
from lgdata.extraction.outcome import (
    UNKNOWN_VECTOR,
    ExtractedFace,
    Outcome,
    build_face_columns,
    stack_with_default,
)
from lgdata.geometry.camera import is_valid_camera_matrix
from lgdata.geometry.directions import (
    angular_error,
    compute_look_at_rotation,
    invert_rotation,
    normalize_vectors,
    rotate_vectors,
    vectors_to_angles,
)
from lgdata.io.images import DecodedImage, equalize_histogram
from lgdata.reasons import Reason
from lgdata.recipes import Recipe
from lgdata.source import Loader, Sample

__all__ = ["Outcome", "build_face_columns", "extract_samples", "extract_samples_by_recipe"]

_GEOMETRY_BATCH_SIZE = 64
_SHARED_BATCH_SIZE = 4 * BATCH_SIZE  # Decoded images that are held until every recipe has run.
_MIN_SQUARED_GAZE_LENGTH = 1e-12

type _SampleImage = tuple[Sample, ImageReadResult]


def extract_samples(
    samples: Iterable[Sample], loader: Loader, recipe: Recipe, detector: Backend
) -> list[Outcome]:
    """Return one outcome for each of `samples`, in order."""
    return extract_samples_by_recipe(list(samples), loader, {recipe: detector})[recipe]


def extract_samples_by_recipe(
    samples: Sequence[Sample], loader: Loader, detectors: Mapping[Recipe, Backend]
) -> dict[Recipe, list[Outcome]]:
    """Return the outcomes of `samples` for each recipe in `detectors`, decoding each image once."""
    is_labeled = list(map(_has_valid_label, samples))
    labeled_samples = list(compress(samples, is_labeled))
    read_images = read_sample_images if any(map(_needs_pixels, detectors)) else read_sample_headers
    images = zip(labeled_samples, read_images(labeled_samples, loader), strict=True)
    batches: Iterable[Iterable[_SampleImage]] = [images]  # One recipe consumes them as a stream.
    if len(detectors) > 1:
        shared_images = ((sample, _cache_full_resolution(result)) for sample, result in images)
        batches = batch_images(shared_images, _get_full_size_bytes, _SHARED_BATCH_SIZE)
    labeled_outcomes: dict[Recipe, deque[Outcome]] = {recipe: deque() for recipe in detectors}
    for batch in batches:
        with cache_inferences() if len(detectors) > 1 else nullcontext():
            for recipe, detector in detectors.items():
                labeled_outcomes[recipe] += _extract_images(batch, loader, recipe, detector)
    return {
        recipe: [
            outcomes.popleft() if has_label else Outcome(sample, Reason.BAD_LABEL)
            for sample, has_label in zip(samples, is_labeled, strict=True)
        ]
        for recipe, outcomes in labeled_outcomes.items()
    }


def _needs_pixels(recipe: Recipe) -> bool:
    return bool(recipe.eyes) or recipe.detector is None or not recipe.detector.is_file


def _cache_full_resolution(result: ImageReadResult) -> ImageReadResult:
    """Return `result` with an image that decodes its full resolution at most once."""
    image = result.image
    if isinstance(image, DecodedImage) and image.read_full_resolution:
        image = replace(image, read_full_resolution=cache(image.read_full_resolution))
    return replace(result, image=image)


def _get_full_size_bytes(sample_image: _SampleImage) -> int:
    image = sample_image[1].image
    if isinstance(image, DecodedImage):
        return image.image_rgb.nbytes * image.downscale_factor**2
    return 0


def _extract_images(
    images: Iterable[_SampleImage], loader: Loader, recipe: Recipe, detector: Backend
) -> list[Outcome]:
    """Return one outcome for each of `images`, whose samples have valid labels."""
    outcomes: list[Outcome] = []
    outcome_indices: list[int] = []  # For each of the detector's inputs, its index in `outcomes`.

    def iterate_inputs() -> Iterator[DetectionInput]:
        for outcome, detection_input in _create_detection_inputs(images, loader, recipe):
            outcomes.append(outcome)
            if detection_input:
                outcome_indices.append(len(outcomes) - 1)
                yield detection_input

    def iterate_faces() -> Iterator[tuple[int, Face]]:
        for input_index, result in detector.detect_labeled_faces(iterate_inputs()):
            index = outcome_indices[input_index]
            if isinstance(result, Reason):
                outcomes[index] = replace(outcomes[index], reason=result)
            else:
                yield index, result

    batches = batch_images(
        iterate_faces(), lambda pair: pair[1].image.image_rgb.nbytes, _GEOMETRY_BATCH_SIZE
    )
    for batch in batches:
        indices, faces = zip(*batch, strict=True)
        batch_outcomes = [outcomes[index] for index in indices]
        results = _extract_faces(batch_outcomes, faces, loader, recipe, detector)
        for index, outcome in zip(indices, results, strict=True):
            outcomes[index] = outcome
    return outcomes


def _has_valid_label(sample: Sample) -> bool:
    if sample.camera is not None and not is_valid_camera_matrix(sample.camera):
        return False
    if sample.gaze is not None:
        return bool(_MIN_SQUARED_GAZE_LENGTH < sample.gaze @ sample.gaze < np.inf)
    return sample.target is not None and bool(np.isfinite(sample.target).all())


def _create_detection_inputs(
    images: Iterable[_SampleImage], loader: Loader, recipe: Recipe
) -> Iterator[tuple[Outcome, DetectionInput | None]]:
    """Yield a partial outcome for each of `images`, and the detector's input if it is readable."""
    for sample, result in images:
        image = result.image
        outcome = Outcome(sample, checksum=result.checksum, file_signature=result.file_signature)
        if not isinstance(image, DecodedImage):
            is_missing = isinstance(image, MissingImageError)
            reason = Reason.MISSING_IMAGE if is_missing else Reason.CORRUPT_IMAGE
            yield replace(outcome, reason=reason, detail=str(image)), None
            continue
        outcome = replace(outcome, intrinsics=loader.lens(sample, image))
        if sample.dim and recipe.equalise and _needs_pixels(recipe):
            image = image.load_full_resolution()
            image = replace(image, image_rgb=equalize_histogram(image.image_rgb))
        yield outcome, DetectionInput(image, loader.padding, sample.hint, sample.id)


def _extract_faces(
    outcomes: Sequence[Outcome],
    faces: Sequence[Face],
    loader: Loader,
    recipe: Recipe,
    detector: Backend,
) -> list[Outcome]:
    """Return `outcomes` with their normalized `faces`, and the reason for each rejection."""
    intrinsics = [outcome.intrinsics for outcome in outcomes if outcome.intrinsics]
    measurements = normalize_faces(faces, intrinsics, recipe, detector, loader.prenormalised)
    extracted_faces = _attach_labels([outcome.sample for outcome in outcomes], measurements, loader)
    # The back of a head can be detected as a low-confidence face, but its label points backward.
    gaze_to_head_deg = angular_error(
        measurements.normalized.head_direction, [face.gaze for face in extracted_faces]
    )
    has_implausible_label = gaze_to_head_deg > recipe.thresholds.max_gaze_to_head_deg
    reasons = measurements.get_rejection_reasons(has_implausible_label)
    return [
        replace(outcome, reason=reason, face=face)
        for outcome, reason, face in zip(outcomes, reasons, extracted_faces, strict=True)
    ]


def _attach_labels(
    samples: Sequence[Sample], measurements: FaceMeasurements, loader: Loader
) -> list[ExtractedFace]:
    """Return each face of `measurements` with its sample's label, in the normalized camera."""
    normalized = measurements.normalized
    rotation = normalized.rotation
    face_center = normalized.face_center
    head_direction = normalized.head_direction
    label = normalize_vectors(
        [
            sample.target - origin if sample.gaze is None else sample.gaze
            for sample, origin in zip(samples, normalized.gaze_origin, strict=True)
        ]
    )
    gaze = label
    if loader.gaze_along_ray:
        ray = normalized.gaze_origin if loader.ray_to_eyes else face_center
        gaze = rotate_vectors(invert_rotation(compute_look_at_rotation(ray)), gaze)
    gaze = rotate_vectors(rotation, gaze)
    if loader.prenormalised:
        head_labels = stack_with_default([sample.head for sample in samples], UNKNOWN_VECTOR)
        head_direction = np.where(
            np.isnan(head_direction), rotate_vectors(rotation, head_labels), head_direction
        )
        # The source's own normalization rotated the physical camera and discarded its distance.
        source_rotations = [sample.rotation for sample in samples]
        rotation = rotation @ stack_with_default(source_rotations, np.full((3, 3), np.nan))
        face_center = np.full_like(face_center, np.nan)
    gaze_pitch, gaze_yaw = vectors_to_angles(gaze).T
    head_pitch, head_yaw = vectors_to_angles(head_direction).T
    input_columns = measurements.get_input_columns() | {
        "head_pitch": head_pitch,
        "head_yaw": head_yaw,
        "rotation": rotation,
        "face_center": face_center,
    }
    image_meshes = measurements.get_image_meshes()
    return [
        ExtractedFace(
            **{name: column[row] for name, column in input_columns.items()},
            image_mesh=image_meshes[row],
            warp=normalized.warp[row],
            label=label[row],
            gaze=gaze[row],
            gaze_pitch=gaze_pitch[row],
            gaze_yaw=gaze_yaw[row],
        )
        for row in range(len(samples))
    ]
