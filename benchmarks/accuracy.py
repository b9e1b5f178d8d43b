"""Measure a model's error on real and synthetic faces, and its coverage by group."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click
import numpy as np

import lgdata
from benchmarks.common import (
    EXISTING_DIRECTORY,
    FRONTAL_GAZE,
    labeled_option,
    list_portrait_paths,
    portraits_option,
    print_table,
)
from lgdata.geometry.camera import build_default_camera_matrix
from lgdata.geometry.directions import angular_error, vectors_to_angles
from lgdata.io.images import read_image
from lgdata.render.compositor import render_head
from lgdata.render.faces import get_textured_identity, render_face
from lgdata.render.posing import pose_head
from lgdata.render.scene import sample_scene
from lgdata.source import Sample
from lgdata.testing import check_loader, drawn_face

_ERROR_TABLE_HEADER = [
    "",
    "images",
    "coverage",
    "error",
    "pitch bias",
    "pitch slope",
    "yaw slope",
    "uncertainty decile ratio",
]
_MAX_OCCLUDED_VISIBLE_FRACTION = 0.2


@dataclass(frozen=True)
class Predictions:
    """The nearest face in each of n images."""

    gaze: np.ndarray  # (n, 3) in the normalized frame, or NaN without a prediction
    rotations: np.ndarray  # (n, 3, 3) R_n
    uncertainty: np.ndarray  # (n,)

    @property
    def has_prediction(self) -> np.ndarray:
        return np.isfinite(self.gaze[:, 0])

    def select_rows(self, mask: np.ndarray) -> Predictions:
        return Predictions(self.gaze[mask], self.rotations[mask], self.uncertainty[mask])

    def normalize_labels(self, camera_gaze: list) -> np.ndarray:
        """Rotate `camera_gaze` (n, 3) into the normalized frame of each prediction."""
        return np.einsum("nij,nj->ni", self.rotations, camera_gaze)


def predict_images(
    model: str, images: Sequence, camera_matrices: Sequence | None = None
) -> Predictions:
    """Run `model` on `images`, which are paths or arrays, with optional `camera_matrices`."""
    predictor = lgdata.GazePredictor(model)
    missing_row = (np.full(3, np.nan), np.eye(3), np.nan)
    rows = []
    for image, camera_matrix in zip(images, camera_matrices or [None] * len(images), strict=True):
        face = min(predictor(image, camera_matrix), key=lambda face: face.face_z, default=None)
        rows.append((face.normalised, face.rotation, face.uncertainty) if face else missing_row)
    return Predictions(*map(np.array, zip(*rows, strict=True)))


def summarize_errors(name: str, predictions: Predictions, true_gaze: np.ndarray) -> list[object]:
    """Return the table row `name` for `predictions` against the normalized `true_gaze` (n, 3)."""
    has_prediction = predictions.has_prediction
    covered = predictions.select_rows(has_prediction)
    errors = angular_error(covered.gaze, true_gaze[has_prediction])
    predicted_angles = np.degrees(vectors_to_angles(covered.gaze))
    true_angles = np.degrees(vectors_to_angles(true_gaze[has_prediction]))
    pitch_bias = (predicted_angles - true_angles)[:, 0].mean()
    slopes = [
        np.polyfit(true_angles[:, axis], predicted_angles[:, axis], 1)[0]
        if np.ptp(true_angles)
        else None
        for axis in (0, 1)
    ]
    decile_ratio = None
    if np.isfinite(predictions.uncertainty).any():
        sorted_errors = errors[np.argsort(covered.uncertainty)]
        decile_size = len(errors) // 10
        decile_ratio = sorted_errors[-decile_size:].mean() / sorted_errors[:decile_size].mean()
    coverage = f"{has_prediction.mean():.1%}"
    return [name, len(true_gaze), coverage, errors.mean(), pitch_bias, *slopes, decile_ratio]


def get_camera_matrix(sample: Sample) -> np.ndarray | None:
    """Return the intrinsics of `sample`, also if its labels give only a focal length."""
    if sample.camera is not None or sample.file is None:
        return sample.camera
    return build_default_camera_matrix(read_image(sample.file).full_shape, sample.focal)


def evaluate_labeled(model: str, root: Path, subjects_with_glasses: set[str]) -> list[list[object]]:
    """Return rows for the `folder` source at `root`: overall, and by `subjects_with_glasses`."""
    samples = check_loader("folder", root)
    predictions = predict_images(
        model, [sample.file for sample in samples], list(map(get_camera_matrix, samples))
    )
    true_gaze = predictions.normalize_labels([sample.gaze for sample in samples])
    has_glasses = np.array([sample.subject in subjects_with_glasses for sample in samples])
    masks = {
        root.name: np.ones(len(samples), bool),
        "... with glasses": has_glasses,
        "... without": ~has_glasses,
    }
    return [
        summarize_errors(name, predictions.select_rows(mask), true_gaze[mask])
        for name, mask in masks.items()
        if mask.any()
    ]


def evaluate_portraits(model: str, portrait_directory: Path) -> list[object]:
    image_paths = list_portrait_paths(portrait_directory)
    true_gaze = np.tile(FRONTAL_GAZE, (len(image_paths), 1))
    return summarize_errors(portrait_directory.name, predict_images(model, image_paths), true_gaze)


def evaluate_synthetic(model: str, image_count: int) -> list[object]:
    scenes = [sample_scene(9, 2, index, 0) for index in range(image_count)]
    images = [render_face((9, 2, index), scene) for index, scene in enumerate(scenes)]
    predictions = predict_images(model, images, [scene.camera_matrix for scene in scenes])
    true_gaze = predictions.normalize_labels([scene.gaze for scene in scenes])
    return summarize_errors("synthetic", predictions, true_gaze)


def _render_occluded_faces(occluder: str, attempt_count: int) -> list[np.ndarray]:
    """Render `attempt_count` faces, and return those in which `occluder` covers both eyes."""
    images = []
    for index in range(attempt_count):
        identity, texture = get_textured_identity((9, 3, index))
        scene = replace(sample_scene(9, 3, index, 0), occluder=occluder)
        rendered = render_head(pose_head(identity, scene), texture)
        if max(rendered.visible_fractions) < _MAX_OCCLUDED_VISIBLE_FRACTION:
            images.append(rendered.image_rgb)
    return images


def report_false_predictions(model: str, face_count: int) -> None:
    """Print how often `model` predicts a gaze for `face_count` faces with unusable eyes."""
    subject_indices = range(100, 100 + face_count)
    images_by_condition = {
        "closed": [drawn_face(index, blink=1).pixels for index in subject_indices],
        "behind sunglasses": [
            drawn_face(index, cover="sunglasses").pixels for index in subject_indices
        ],
        "behind hair or hands": _render_occluded_faces("hair", face_count)
        + _render_occluded_faces("hand", face_count),
    }
    rows = [
        [condition, len(images), f"{predict_images(model, images).has_prediction.mean():.1%}"]
        for condition, images in images_by_condition.items()
    ]
    print_table(["synthetic eyes", "images", "with a predicted gaze"], rows)


def report_coverage_by_group(model: str, snapshot_directory: Path) -> None:
    """Print coverage and median pitch by the attributes in `snapshot_directory`/people.csv."""
    with (snapshot_directory / "people.csv").open(newline="") as file:
        records = list(csv.DictReader(file))
    predictions = predict_images(
        model, [snapshot_directory / record["image"] for record in records]
    )
    masks = {"all": np.ones(len(records), bool)}
    for attribute in ("gender", "age", "race"):
        values = np.array([record[attribute] for record in records])
        masks |= {value.replace("_", " "): values == value for value in np.unique(values)}
    pitch_deg = np.degrees(vectors_to_angles(predictions.gaze))[:, 0]
    rows = []
    for name, mask in masks.items():
        coverage = f"{predictions.has_prediction[mask].mean():.1%}"
        rows.append([name, int(mask.sum()), coverage, np.nanmedian(pitch_deg[mask])])
    print_table([snapshot_directory.name, "images", "coverage", "median pitch"], rows)


@click.command(help=__doc__)
@click.argument("model", default="pretrained")
@portraits_option
@labeled_option
@click.option("--glasses", default="", help="Its subjects who wear glasses, separated by commas.")
@click.option(
    "--wide",
    "wide_root",
    type=EXISTING_DIRECTORY,
    help="The root of a second `folder` source, with wide gaze angles.",
)
@click.option(
    "--snapshots",
    "snapshot_directory",
    type=EXISTING_DIRECTORY,
    help="Images, and a people.csv with the columns image, age, gender and race.",
)
def main(
    model: str,
    portrait_directory: Path,
    labeled_root: Path,
    glasses: str,
    wide_root: Path | None,
    snapshot_directory: Path | None,
) -> None:
    rows = evaluate_labeled(model, labeled_root, set(glasses.split(",")))
    if wide_root:
        rows += evaluate_labeled(model, wide_root, set())[:1]
    rows += [evaluate_portraits(model, portrait_directory), evaluate_synthetic(model, 1000)]
    print_table(_ERROR_TABLE_HEADER, rows)
    report_false_predictions(model, 200)
    if snapshot_directory:
        report_coverage_by_group(model, snapshot_directory)


if __name__ == "__main__":
    main()
