"""Measure which real faces get a gaze: narrow, closed and occluded eyes, and white cloth."""

import csv
from pathlib import Path

import click
import cv2
import numpy as np

import lgdata
from benchmarks.accuracy import predict_images
from benchmarks.common import EXISTING_DIRECTORY, list_portrait_paths, portraits_option, print_table
from lgdata.eye_training.state_labels import read_state_labels
from lgdata.geometry.eye_patches import EYE_STATES
from lgdata.io.images import read_image

# Model-labelled from contact sheets of the FairFace adults whose eyes an earlier network measured
# as narrow or occluded. `closed` means that no iris is in view.
_LABELS_PATH = Path(__file__).with_name("fairface_eye_states.csv")
_DARKENED_SKIN_GAIN = 0.45
_CLOTH_LEVEL = 245
# From the midpoint of the eyes, in interocular distances.
_MASK_RIGHT_HALF = [(0, 0.25), (1.1, 0.4), (1.05, 1.3), (0.5, 1.85), (0, 2)]
_MASK_OUTLINE = np.array(_MASK_RIGHT_HALF + [(-x, y) for x, y in _MASK_RIGHT_HALF[::-1]])
_HEADSCARF_OUTLINE = np.array([(-1.15, -0.35), (-1.1, -1.5), (1.1, -1.5), (1.15, -0.35)])
_OUTLINES_BY_CLOTH = {"mask": [_MASK_OUTLINE], "veil": [_MASK_OUTLINE, _HEADSCARF_OUTLINE]}
_IRIS_INDICES = [0, 9]  # In `Gaze.landmarks`.
_SKIN_TONES = ("darkest third", "middle third", "lightest third")


def load_image(path: Path) -> np.ndarray:
    return read_image(path).load_full_resolution().image_rgb


def group_by_skin_tone(images: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Return (n,) masks of all `images`, and of their thirds by lightness. The faces are centered.

    The lightness is the median around the nose and the cheeks, so it depends on the lighting too.
    """
    thumbnails = [cv2.resize(image, (20, 20), interpolation=cv2.INTER_AREA) for image in images]
    lightness = [
        np.median(cv2.cvtColor(thumbnail, cv2.COLOR_RGB2LAB)[11:14, 7:13, 0])
        for thumbnail in thumbnails
    ]
    thirds = np.digitize(lightness, np.quantile(lightness, (1 / 3, 2 / 3)))
    masks = {name: thirds == index for index, name in enumerate(_SKIN_TONES)}
    return {"all": np.ones(len(images), bool)} | masks


def report_coverage_by_state(model: str, snapshot_directory: Path) -> None:
    """Print how many labeled images in `snapshot_directory` get a gaze, by state and group."""
    state_by_image = read_state_labels(_LABELS_PATH)
    with (snapshot_directory / "people.csv").open(newline="") as file:
        records = [record for record in csv.DictReader(file) if record["image"] in state_by_image]
    images = [load_image(snapshot_directory / record["image"]) for record in records]
    has_prediction = predict_images(model, images).has_prediction
    states = np.array([state_by_image[record["image"]] for record in records])
    races = np.array([record["race"].replace("_", " ") for record in records])
    masks = group_by_skin_tone(images) | {race: races == race for race in np.unique(races)}
    rows = [
        [name, *(_format_count(has_prediction[mask & (states == state)]) for state in EYE_STATES)]
        for name, mask in masks.items()
    ]
    print_table(["with a gaze", "narrow but open", "no iris in view", "occluded"], rows)


def draw_white_cloth(
    image_rgb: np.ndarray, iris_centers: np.ndarray, cloth: str, skin_gain: float
) -> np.ndarray:
    """Scale `image_rgb` by `skin_gain`, and draw `cloth` around the level `iris_centers` (2, 2)."""
    covered = (image_rgb * skin_gain).astype(np.uint8)
    for outline in _OUTLINES_BY_CLOTH[cloth]:
        points = iris_centers.mean(axis=0) + outline * np.ptp(iris_centers[:, 0])
        cv2.fillPoly(covered, [np.rint(points).astype(np.int32)], (_CLOTH_LEVEL,) * 3)
    return covered


def report_coverage_with_cloth(model: str, portrait_directory: Path) -> None:
    """Print how many portraits in `portrait_directory` get a gaze behind drawn white cloth."""
    predictor = lgdata.GazePredictor(model)
    images = [load_image(path) for path in list_portrait_paths(portrait_directory)]
    iris_centers = [predictor(image)[0].landmarks[_IRIS_INDICES] for image in images]
    columns = {}
    for cloth in _OUTLINES_BY_CLOTH:
        for gain in (1, _DARKENED_SKIN_GAIN):
            covered_images = [
                draw_white_cloth(image, centers, cloth, gain)
                for image, centers in zip(images, iris_centers, strict=True)
            ]
            name = f"{cloth}, skin at {gain:.0%}"
            columns[name] = predict_images(model, covered_images).has_prediction
    rows = [
        [name, *(_format_count(has_prediction[mask]) for has_prediction in columns.values())]
        for name, mask in group_by_skin_tone(images).items()
    ]
    print_table(["with a gaze", *columns], rows)


def _format_count(has_prediction: np.ndarray) -> str:
    return f"{has_prediction.sum()} of {len(has_prediction)}"


@click.command(help=__doc__)
@click.argument("model", default="pretrained")
@portraits_option
@click.option(
    "--snapshots",
    "snapshot_directory",
    type=EXISTING_DIRECTORY,
    required=True,
    help="FairFace images that were not trained on, and a people.csv with image and race.",
)
def main(model: str, portrait_directory: Path, snapshot_directory: Path) -> None:
    report_coverage_by_state(model, snapshot_directory)
    report_coverage_with_cloth(model, portrait_directory)


if __name__ == "__main__":
    main()
