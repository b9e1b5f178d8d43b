"""Train/test overlap: the rows and subjects of a dataset that a run was trained or validated on.

A run's `seen.npy` is a sorted array of 64-bit hashes. Each training or validation row contributes
one for its landmarks, one for its image, and one for its id if that is universal. Each subject and
each subject group contributes one. No row or name can be recovered from the hashes: they support
only a membership test.
"""

import hashlib
import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import platformdirs
import pyarrow as pa
import pyarrow.compute as pc

from lgdata.baselines.data import UNKNOWN_SUBJECT, LoadedDataset
from lgdata.baselines.feature_table import factorize_names
from lgdata.baselines.in_memory import DIGEST_PREFIX, has_unknown_origin
from lgdata.baselines.runs import Run
from lgdata.dataset.arrays import to_numpy
from lgdata.dataset.fingerprints import compute_digests, load_image_digests
from lgdata.errors import FileError
from lgdata.geometry.directions import normalize_vectors

log = logging.getLogger(__name__)

TRAINING_HASHES_FILE = "seen.npy"
_MEAN_GAZE_TOLERANCE = 1e-3  # Per component of a unit vector.
_SALT_BYTES = 32


@dataclass(frozen=True)
class TrainTestOverlap:
    """Boolean masks of shape (n,) over all rows of a dataset."""

    is_seen_row: np.ndarray  # The row itself was used in training or validation.
    is_seen_subject: np.ndarray  # The row or its subject group was.


def compute_training_hashes(dataset: LoadedDataset, row_indices: np.ndarray) -> np.ndarray:
    """Return the hashes of the rows of `dataset` at `row_indices`, and of their subjects."""
    mask = np.zeros(len(dataset.table), bool)
    mask[row_indices] = True
    names = {
        *dataset.subjects.filter(mask).unique().to_pylist(),
        *dataset.subject_groups.filter(mask).unique().to_pylist(),
    }
    subject_hashes = _compute_subject_hashes(_get_subject_namespace(dataset), sorted(names))
    return np.concatenate([*_compute_row_hashes(dataset, mask), subject_hashes])


def write_training_hashes(run_directory: Path, hash_arrays: list[np.ndarray]) -> None:
    """Save the sorted union of `hash_arrays` in `run_directory`."""
    hashes = np.sort(np.concatenate(hash_arrays))
    # This also drops 0, the hash of an unknown subject.
    is_distinct = np.diff(hashes, prepend=np.uint64(0)) != 0
    np.save(run_directory / TRAINING_HASHES_FILE, hashes[is_distinct])


def read_training_hashes(run: Run) -> np.ndarray | None:
    """Return the training hashes of `run`, or None for a run of format 1, which has none."""
    if TRAINING_HASHES_FILE not in run.files:
        return None
    path = run.folder / TRAINING_HASHES_FILE
    try:
        return np.load(path).astype(np.uint64).ravel()
    except (ValueError, EOFError) as error:
        raise FileError(path, "is corrupt") from error


def find_overlap(runs: Sequence[Run], dataset: LoadedDataset) -> TrainTestOverlap:
    """Return the rows and subject groups of `dataset` in the training data of any of `runs`."""
    dataset.check_columns(["landmarks"])
    index = _DatasetIndex(dataset)
    is_seen_row = np.zeros(len(dataset.table), bool)
    is_seen_subject = np.zeros(len(dataset.table), bool)
    for run in runs:
        is_seen_row |= _find_imported_training_rows(run, dataset)
        training_hashes = read_training_hashes(run)
        if training_hashes is None:
            is_seen_row |= _infer_training_rows(run, dataset)
            continue
        row_matches = index.match_rows(run, training_hashes)
        is_seen_row |= row_matches
        is_seen_subject |= index.match_subjects(run, training_hashes, bool(row_matches.any()))
    group_names, group_indices = factorize_names(dataset.subject_groups)
    is_seen_group = np.zeros(len(group_names), bool)
    is_seen_group[group_indices[is_seen_row | is_seen_subject]] = True
    is_seen_group &= np.array(group_names) != UNKNOWN_SUBJECT
    return TrainTestOverlap(is_seen_row, is_seen_group[group_indices] | is_seen_row)


@dataclass(frozen=True)
class _DatasetIndex:
    """The hashes of a dataset, computed once and matched against any number of runs."""

    dataset: LoadedDataset

    @cached_property
    def has_landmarks(self) -> np.ndarray:
        return self.dataset.table["landmarks"].is_valid().to_numpy()

    @cached_property
    def row_hashes(self) -> list[np.ndarray]:
        return _compute_row_hashes(self.dataset, self.has_landmarks)

    @cached_property
    def factorized_names(self) -> list[tuple[list[str], np.ndarray]]:
        dataset = self.dataset
        return [factorize_names(dataset.subjects), factorize_names(dataset.subject_groups)]

    def match_rows(self, run: Run, training_hashes: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that have a hash in the `training_hashes` of `run`."""
        dataset = self.dataset
        hash_arrays = list(self.row_hashes)
        if not dataset.manifest.has_universal_ids if dataset.manifest else dataset.is_in_memory:
            # Training data without fingerprints recorded only its ids, which a copy may keep.
            ids = dataset.ids.filter(self.has_landmarks)
            hash_arrays += [_compute_id_hashes(name, ids) for name in _get_source_names(run)]
        matches = [_is_in(hashes, training_hashes) for hashes in hash_arrays]
        mask = np.zeros(len(dataset.table), bool)
        mask[self.has_landmarks] = np.any(matches, axis=0)
        return mask

    def match_subjects(
        self, run: Run, training_hashes: np.ndarray, has_common_rows: bool
    ) -> np.ndarray:
        """Return a mask of the rows whose subject or subject group is in `training_hashes`.

        With `has_common_rows`, the dataset is a copy of the training data of `run`, so its names
        are also looked up in the namespaces of the run's sources and in the private namespace. So
        are those of a dataset that may be another part of the same source.
        """
        dataset_namespace = _get_subject_namespace(self.dataset)
        namespaces = {dataset_namespace}
        may_be_same_source = _may_be_same_source(run, self.dataset)
        if has_common_rows or may_be_same_source:
            namespaces |= {None, *_get_source_names(run)}
        mask = np.zeros(len(self.dataset.table), bool)
        for namespace in namespaces:
            for names, name_indices in self.factorized_names:
                is_seen_name = _is_in(_compute_subject_hashes(namespace, names), training_hashes)
                mask |= is_seen_name[name_indices]
        if not mask.any() or has_common_rows or dataset_namespace:
            return mask
        if may_be_same_source:
            log.warning(
                "%d subjects or groups of %s have the names of training subjects, and count as "
                "seen. If they are other people, rename them in the in-memory table.",
                len(self.dataset.subject_groups.filter(mask).unique()),
                self.dataset.label,
            )
        else:
            log.warning(
                "%d subjects of %s have the names of training subjects. No image is identical, so "
                "they count as different subjects. If they are the same, build both datasets from "
                "one directory.",
                len(self.dataset.subjects.filter(mask).unique()),
                self.dataset.label,
            )
            mask[:] = False
        return mask


def _find_imported_training_rows(run: Run, dataset: LoadedDataset) -> np.ndarray:
    """Return a mask of the rows of `dataset` in the splits that imported weights were fitted on."""
    mask = np.zeros(len(dataset.table), bool)
    for source in [*run.task.data, *run.task.inherited]:
        if source.name == _get_subject_namespace(dataset):
            for split in source.splits:
                mask |= dataset.get_source_split_mask(split)
        elif source.splits and has_unknown_origin(dataset.provenance):
            log.warning(
                "These weights were fitted on %s, and %s records no origin, so their overlap is "
                "unknown. Name the origin with `lgdata.open_table(table, origin)`.",
                source.name,
                dataset.label,
            )
    return mask


def _may_be_same_source(run: Run, dataset: LoadedDataset) -> bool:
    """Return True if `dataset` and the training data of `run` may be parts of one source.

    An in-memory table may be any subset and has no fingerprints, so the absence of a common row
    does not show that it has other subjects.
    """
    return any(
        (dataset.is_in_memory or source.digest.startswith(DIGEST_PREFIX))
        and (
            source.name == dataset.provenance.name
            or has_unknown_origin(source)
            or has_unknown_origin(dataset.provenance)
        )
        for source in [*run.task.data, *run.task.inherited]
    )


def _get_source_names(run: Run) -> set[str]:
    return {provenance.name for provenance in [*run.task.data, *run.task.inherited]}


def _is_in(hashes: np.ndarray, training_hashes: np.ndarray) -> np.ndarray:
    return pc.is_in(pa.array(hashes), pa.array(training_hashes)).to_numpy(zero_copy_only=False)


def _compute_row_hashes(dataset: LoadedDataset, mask: np.ndarray) -> list[np.ndarray]:
    """Return one array per hash type, with an element for each row of `dataset` in `mask`.

    The landmark hash identifies a row in any copy of its table. The image hash also identifies it
    under another source, recipe or machine, and the id hash in a dataset without fingerprints.
    """
    landmarks = np.ascontiguousarray(to_numpy(dataset.table["landmarks"].filter(mask)), np.float32)
    landmark_bytes = landmarks.view(f"V{landmarks[0].nbytes}").ravel().tolist()
    hash_arrays = [compute_digests(landmark_bytes)]
    ids = dataset.ids.filter(mask)
    if dataset.manifest and dataset.manifest.has_universal_ids:
        hash_arrays.append(_compute_id_hashes(dataset.manifest.source.name, ids))
    fingerprints_path = dataset.fetch_fingerprints()
    if fingerprints_path:
        hash_arrays.append(load_image_digests(fingerprints_path, ids.to_pylist()))
    return hash_arrays


def _compute_id_hashes(source_name: str, ids: pa.ChunkedArray) -> np.ndarray:
    qualified_ids = pc.binary_join_element_wise(source_name, ids, "/")
    return compute_digests(qualified_ids.cast(pa.binary()).to_pylist())


def _get_subject_namespace(dataset: LoadedDataset) -> str | None:
    """Return the source in which the subject names of `dataset` are globally unique, if any."""
    if dataset.manifest is None:
        return None
    source = dataset.manifest.source
    return source.people_of or (source.name if dataset.manifest.has_universal_ids else None)


def _compute_subject_hashes(namespace: str | None, names: list[str]) -> np.ndarray:
    """Hash `names` within `namespace`. Private names (None) are guessable, so they are salted."""
    # Stored runs depend on this prefix.
    prefix = f"people of {namespace}".encode() if namespace else _load_or_create_salt()
    hashes = compute_digests(
        hashlib.sha256(prefix + b"/" + name.encode()).digest() for name in names
    )
    return np.where(np.array(names) == UNKNOWN_SUBJECT, 0, hashes)


@cache
def _load_or_create_salt() -> bytes:
    path = platformdirs.user_data_path("lgdata") / "secret"
    new_salt = secrets.token_bytes(_SALT_BYTES)
    with suppress(OSError):  # The file exists, or the home directory is read-only.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(new_salt)
    with suppress(OSError):
        return path.read_bytes() or new_salt
    return new_salt


def _infer_training_rows(run: Run, dataset: LoadedDataset) -> np.ndarray:
    """Return a mask of the rows of `dataset` that a `run` of format 1 may have been trained on.

    Such a run has no hashes. If `dataset` matches its training data, all but the test split count,
    or all but the held-out subject of a leave-one-out run.
    """
    provenance = dataset.provenance
    if run.task.held_out is None:
        is_training_row = ~dataset.get_source_split_mask("test")
        is_training_row |= dataset.get_source_split_mask("train")  # For a row of an unknown split.
    else:
        is_training_row = dataset.subjects.to_numpy() != run.task.held_out
    if any(provenance.digest == source.digest for source in run.task.data):
        return is_training_row
    if _get_subject_namespace(dataset):
        names_and_seeds = [(source.name, source.options.get("seed")) for source in run.task.data]
        is_same_source = (provenance.name, provenance.options.get("seed")) in names_and_seeds
        return is_training_row & is_same_source
    if matches_training_statistics(run, dataset):
        return is_training_row
    log.warning(
        "This run is of format 1, which records no training rows, so its overlap with %s is "
        "unknown.",
        dataset.label,
    )
    return is_training_row & any(provenance.name == source.name for source in run.task.data)


def matches_training_statistics(run: Run, dataset: LoadedDataset) -> bool:
    """Return True if the train split of `dataset` has the row count and mean gaze of `run`."""
    if "train" not in dataset.splits or run.mean_gaze is None:
        return False
    gaze_column = dataset.table["gaze"][dataset.splits["train"]]
    gaze = pc.list_flatten(gaze_column).to_numpy().reshape(-1, 3)
    return len(gaze) == run.rows.get("train") and np.allclose(
        normalize_vectors(gaze.mean(axis=0)), run.mean_gaze, atol=_MEAN_GAZE_TOLERANCE
    )
