"""Checks that `crops` uses the same camera intrinsics as the build did."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lgdata.building.path_options import describe_path_options
from lgdata.dataset.manifest import BuildSettings
from lgdata.detect.backends import OPENVINO, prepare_backend
from lgdata.errors import Argument, LgdataError
from lgdata.extraction.extract import extract_samples
from lgdata.geometry.camera import warp_points
from lgdata.geometry.normalization import compute_normalizing_warp
from lgdata.recipes import EYE_NETWORK_ID
from lgdata.source import Loader, Sample

# Mean over a row's landmarks, in the 448 px frame. Backends and recipes differ by a few pixels.
_MAX_LANDMARK_OFFSET_PX = 10.0
_MAX_CUSTOM_LANDMARK_OFFSET_PX = 25.0  # Another detector defines the same points differently.
_MAX_MISALIGNED_FRACTION = 0.25


def check_option_files(settings: BuildSettings, loader: Loader) -> None:
    """Raise `LgdataError` unless the options of `loader` name the files in `settings`."""
    if settings.path_options is None:
        return
    checksums = {name: option.sha256 for name, option in describe_path_options(loader).items()}
    for name, expected in settings.path_options.items():
        if expected.sha256 and checksums.get(name) != expected.sha256:
            problem = "This file has different contents" if name in checksums else "It is not set"
            raise LgdataError(
                t"The dataset was built with {Argument(name)} set to {expected.file_name}. "
                t"{problem}. Pass the file that the build used, or build the dataset again."
            )
    for name, checksum in checksums.items():
        if checksum and name not in settings.path_options:
            raise LgdataError(t"The dataset was built without {Argument(name)}. Omit it.")


def check_alignment(
    settings: BuildSettings,
    loader: Loader,
    samples: Sequence[Sample],
    landmarks: np.ndarray,
    rotations: np.ndarray,
    face_centers: np.ndarray,
) -> None:
    """Raise `LgdataError` if the crops of `samples` would not match their stored landmarks.

    A row does not store its intrinsics, so the face is detected again and warped as its crop is.

    Args:
        settings: The dataset's build settings.
        loader: Supplies each sample's intrinsics.
        samples: n of the dataset's rows.
        landmarks: (n, 20, 2) stored landmarks, in normalized pixels.
        rotations: (n, 3, 3) stored R_n.
        face_centers: (n, 3) stored face centers, in millimeters.
    """
    # The user's own eye network may not be installed. Without any, the landmarks of a difficult
    # face differ from the stored ones by more than the limit.
    recipe = replace(settings.recipe, eyes=settings.recipe.eyes and EYE_NETWORK_ID, detector=None)
    prepare_backend(OPENVINO, recipe)
    offsets = []
    for index, outcome in enumerate(
        extract_samples(samples, loader, recipe, OPENVINO.open_backend(recipe))
    ):
        if outcome.reason or outcome.intrinsics is None or outcome.face is None:
            continue
        crop_warp = compute_normalizing_warp(
            rotations[index], face_centers[index], outcome.intrinsics.camera_matrix
        )
        to_crop = crop_warp @ np.linalg.inv(outcome.face.warp)
        detected = warp_points(to_crop, outcome.face.landmarks)
        distances = np.linalg.norm(detected - landmarks[index], axis=1)
        if not np.isnan(distances).all():
            offsets.append(np.nanmean(distances))
    is_custom = settings.recipe.detector is not None
    max_offset_px = _MAX_CUSTOM_LANDMARK_OFFSET_PX if is_custom else _MAX_LANDMARK_OFFSET_PX
    misaligned_count = sum(offset > max_offset_px for offset in offsets)
    if misaligned_count > _MAX_MISALIGNED_FRACTION * len(offsets):
        raise LgdataError(
            t"In {misaligned_count} of {len(offsets)} rows checked, the crop would be up to "
            t"{max(offsets):.0f} px from the dataset's landmarks, so the camera is not the one "
            t"that the build used. Pass the same {Argument('camera_file')} and options as to the "
            t"build, or build the dataset again."
        )
