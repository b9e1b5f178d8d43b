"""`lgdata train-eyes`: preprocess photographs, generate examples, and train the eye network."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from lgdata.baselines.training.checkpoints import Checkpoint, lock_training_directory
from lgdata.concurrency.cpus import get_cpu_count
from lgdata.concurrency.process_pool import map_in_process_pool
from lgdata.concurrency.progress import create_progress_bar
from lgdata.detect.model_files import fetch_models, get_model_directory
from lgdata.errors import Argument, FileError, LgdataError, require_extra
from lgdata.eye_training.annotation import annotate_photos
from lgdata.eye_training.preprocessing import load_preprocessed_photos, preprocess_photos
from lgdata.eye_training.sampling import write_examples, write_frontal_examples
from lgdata.eye_training.state_labels import read_state_labels
from lgdata.identity import compute_cache_key
from lgdata.io.files import (
    compute_file_checksum,
    get_file_signature,
    list_files,
    write_atomically,
    write_text,
)
from lgdata.io.images import IMAGE_SUFFIXES
from lgdata.io.outputs import check_output_directory

_DEFAULT_FACE_COUNT = 18_000
_DEFAULT_STEP_COUNT = 8_500
_MIN_FACE_COUNT = 10
_MAX_FACE_COUNT = 10**7
_MAX_STEP_COUNT = 10**8
_PHOTOS_PER_FILE = 500
_FACES_PER_FILE = 500
_MAX_FRONTAL_EXAMPLE_COUNT = 50_000
_FILENAME_KEY_LENGTH = 12
_NETWORK_ID_LENGTH = 12


@dataclass(frozen=True, repr=False)
class TrainedEyes:
    name: str  # The value for `Recipe.eyes`: a prefix of the SHA-256 of `file`.
    file: Path

    def __repr__(self) -> str:
        return (
            f"The eye network is {self.file}, with a copy in {get_model_directory()}.\n"
            f"Build with it: lgdata build SOURCE --recipe refined --eyes {self.name}"
        )


def train_eyes(
    portraits: Path | str,
    snapshots: Path | str | None = None,
    *,
    out: Path | str,
    states: Path | str | None = None,
    faces: int = _DEFAULT_FACE_COUNT,
    steps: int = _DEFAULT_STEP_COUNT,
    device: str | None = None,
) -> TrainedEyes:
    """Train the eye network from scratch. After an interruption, the same call resumes.

    Args:
        portraits: A directory of sharp, frontal photographs of subjects who look at the camera.
        snapshots: A directory of in-the-wild face images without gaze labels.
        out: A directory for the network, and for about 2 GB of intermediate files that contain
            crops of the subjects' faces.
        states: A CSV file with the columns `image`, a path in `snapshots`, and `state`: `open`,
            `closed` or `occluded`, for both eyes. It need not list every image.
        faces: The number of faces to render.
        steps: The number of optimizer steps, each on a batch of 96 eyes.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. The default is a GPU, if one is available.
    """
    require_extra("baselines", "torch", "safetensors", "onnx", "onnxscript", "onnxruntime")
    if not (_MIN_FACE_COUNT <= faces <= _MAX_FACE_COUNT and 1 <= steps <= _MAX_STEP_COUNT):
        raise LgdataError(
            t"{Argument('faces')} should be from {_MIN_FACE_COUNT} to {_MAX_FACE_COUNT:,}, "
            t"and {Argument('steps')} from 1 to {_MAX_STEP_COUNT:,}."
        )
    output_directory = Path(out).expanduser().resolve()
    check_output_directory(output_directory, output_directory)
    portrait_paths = _list_image_paths(portraits)
    snapshot_paths = _list_image_paths(snapshots) if snapshots else []
    state_by_path = _load_states(Path(states), snapshots, snapshot_paths) if states else {}
    work_directory = output_directory / "work"
    fetch_models()

    with lock_training_directory(work_directory):
        portrait_files = _preprocess_directory(portrait_paths, True, {}, work_directory)
        if not load_preprocessed_photos(portrait_files).portraits:
            raise LgdataError(f"No face was detected in the images in {portraits}.")
        snapshot_files = _preprocess_directory(snapshot_paths, False, state_by_path, work_directory)
        calls = [
            (seed, min(_FACES_PER_FILE, faces - start), portrait_files, snapshot_files)
            for seed, start in enumerate(range(0, faces, _FACES_PER_FILE))
        ]
        example_paths = _run_cached_stage("rendering", write_examples, calls, work_directory)
        frontal_calls = [(min(faces, _MAX_FRONTAL_EXAMPLE_COUNT), portrait_files, snapshot_files)]
        (frontal_path,) = _run_cached_stage(
            "sampling", write_frontal_examples, frontal_calls, work_directory
        )
        negative_patches = np.concatenate(
            [
                load_preprocessed_photos(files).negative_patches
                for files in (portrait_files, snapshot_files)
            ]
        )

        from lgdata.eye_training.trainer import fit_eye_network

        cache_key = compute_cache_key(fit_eye_network, example_paths, frontal_path, steps)
        checkpoint = Checkpoint(work_directory, cache_key)
        onnx_bytes = fit_eye_network(
            example_paths, frontal_path, negative_patches, steps, device, checkpoint
        )
    network_id = hashlib.sha256(onnx_bytes).hexdigest()[:_NETWORK_ID_LENGTH]
    filename = f"eyes-{network_id}.onnx"
    for directory in (output_directory, get_model_directory()):
        with write_atomically(directory / filename) as temporary_path:
            temporary_path.write_bytes(onnx_bytes)
    return TrainedEyes(network_id, output_directory / filename)


def _list_image_paths(directory: Path | str) -> list[Path]:
    directory = Path(directory).expanduser().resolve()
    image_paths = [
        directory / name for name in list_files(directory) if name.lower().endswith(IMAGE_SUFFIXES)
    ]
    if not image_paths:
        raise LgdataError(f"{directory} is not a directory that contains images.")
    return image_paths


def _load_states(
    csv_path: Path, snapshot_directory: Path | str | None, snapshot_paths: list[Path]
) -> dict[Path, int]:
    """Return the labels in `csv_path` for those of `snapshot_paths` that it lists."""
    directory = Path(snapshot_directory or "").expanduser().resolve()
    labels = read_state_labels(csv_path.expanduser())
    labels_by_path = {directory / name: state for name, state in labels.items()}
    states = {path: labels_by_path[path] for path in snapshot_paths if path in labels_by_path}
    if not states:
        raise FileError(csv_path, "its column `image` names no image in the snapshot directory")
    return states


def _preprocess_directory(
    image_paths: list[Path],
    has_known_gaze: bool,
    state_by_path: dict[Path, int],
    output_directory: Path,
) -> tuple[Path, ...]:
    """Annotate and crop `image_paths`, and return the files that `preprocess_photos` wrote."""
    batches = list(batched(image_paths, _PHOTOS_PER_FILE, strict=False))
    # The signatures make a changed photograph a different input.
    annotation_paths = _run_cached_stage(
        "annotating",
        annotate_photos,
        [(batch, has_known_gaze) for batch in batches],
        output_directory,
        [get_file_signature(path.stat()) for path in image_paths],
    )
    states_by_batch = [
        {path: state_by_path[path] for path in batch if path in state_by_path} for batch in batches
    ]
    calls = [
        (annotation_path, batch, has_known_gaze, states)
        for annotation_path, batch, states in zip(
            annotation_paths, batches, states_by_batch, strict=True
        )
    ]
    return _run_cached_stage("cropping", preprocess_photos, calls, output_directory, suffix=".npz")


def _run_cached_stage(
    description: str,
    function: Callable[..., None],
    calls: Sequence[tuple[Any, ...]],
    output_directory: Path,
    other_inputs: object = None,
    suffix: str = ".npy",
) -> tuple[Path, ...]:
    """Run `function(path, *arguments)` in parallel for each of `calls`, and return the paths.

    A path is in `output_directory`. Its name identifies `function`, its arguments and
    `other_inputs`, so a file that exists and has a valid checksum is not computed again.
    """
    stage_key = compute_cache_key(function, other_inputs)
    keys = [compute_cache_key(stage_key, arguments)[:_FILENAME_KEY_LENGTH] for arguments in calls]
    paths = tuple(output_directory / f"{description}-{key}{suffix}" for key in keys)
    pending_calls = [
        (function, path, *arguments)
        for path, arguments in zip(paths, calls, strict=True)
        if not _has_valid_checksum(path)
    ]
    cached_count = len(paths) - len(pending_calls)
    with create_progress_bar(
        description, len(paths), "files", initial=cached_count
    ) as progress_bar:
        if pending_calls:
            worker_count = min(get_cpu_count(), len(pending_calls))
            for _ in map_in_process_pool(_write_with_checksum, pending_calls, worker_count):
                progress_bar.update()
    return paths


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _has_valid_checksum(path: Path) -> bool:
    try:
        return _get_checksum_path(path).read_bytes() == compute_file_checksum(path).encode()
    except FileNotFoundError:
        return False


def _write_with_checksum(function: Callable[..., None], path: Path, *arguments: object) -> None:
    function(path, *arguments)
    write_text(_get_checksum_path(path), compute_file_checksum(path))
