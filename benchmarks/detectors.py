"""Compare dlib's 68 points with MediaPipe Face Mesh on real faces, for docs/own-detectors.md.

python -m benchmarks.detectors IMAGE_DIRECTORY DLIB_WEIGHTS OUTPUT_DIRECTORY
"""

import argparse
import runpy
from pathlib import Path

import numpy as np

import lgdata
from lgdata.building.plan import plan_build
from lgdata.detect.backends import open_detector
from lgdata.extraction.extract import extract_samples
from lgdata.geometry.face import LANDMARK_INDICES, SURFACE_VERTEX_COUNT
from lgdata.recipes import PAPER

_EXAMPLE_PATH = Path(__file__).parents[1] / "docs" / "dlib_detector.py"
_INDEX_CHECK_SAMPLE_COUNT = 150
_OUTER_EYE_CORNERS = [33, 263]


def report_index_map(detector: lgdata.Detector, image_directory: Path) -> None:
    """Print each point's median distance from its mesh point, and from the nearest one."""
    plan = plan_build("folder", image_directory, _INDEX_CHECK_SAMPLE_COUNT, {})
    outcomes = extract_samples(
        plan.iter_samples(), plan.loader, PAPER, open_detector("openvino", PAPER)
    )
    distances = []
    for outcome in outcomes:
        faces = list(detector.detect(outcome.sample.picture()))
        if outcome.face and len(faces) == 1:
            mesh = outcome.face.image_mesh[:SURFACE_VERTEX_COUNT]
            eye_span = np.linalg.norm(np.subtract(*mesh[_OUTER_EYE_CORNERS]))
            offsets = np.asarray(faces[0][0])[:, None] - mesh
            distances.append(100 * np.linalg.norm(offsets, axis=2) / eye_span)
    print(f"{len(distances)} faces. Distances are in % of that between the outer eye corners.")
    medians = np.median(distances, axis=0)
    for point, (index, row) in enumerate(zip(detector.indices, medians, strict=True)):
        if index is not None:
            print(f"{point}: {index} at {row[index]:.1f}, {row.argmin()} at {row.min():.1f}")


def report_errors(detector: lgdata.Detector, image_directory: Path, output_directory: Path) -> None:
    """Build both recipes with both detectors, train `siamese` on each, and pair the errors."""
    datasets = {}
    for name, detector_argument in (("mediapipe", None), ("dlib", detector)):
        directory = lgdata.build(
            "folder",
            image_directory,
            output_directory / name,
            recipe="paper,refined",
            detector=detector_argument,
            workers=1,
        )
        datasets |= {f"{name}-{recipe}": f"{directory}:{recipe}" for recipe in ("paper", "refined")}
    for name, dataset in datasets.items():
        print(name, lgdata.verify(dataset))
    points_without_irises = [index for index in LANDMARK_INDICES if index < SURFACE_VERTEX_COUNT]
    runs = {
        name: lgdata.train(
            "siamese",
            dataset,
            out=output_directory / "runs" / name,
            schedule="fast",
            points=points_without_irises if name == "dlib-paper" else None,
        )
        for name, dataset in datasets.items()
    }
    print(lgdata.compare(datasets["mediapipe-paper"], runs, on=datasets))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("image_directory", "dlib_weights", "output_directory"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    detector = runpy.run_path(str(_EXAMPLE_PATH))["Dlib68"](arguments.dlib_weights)
    report_index_map(detector, arguments.image_directory)
    report_errors(detector, arguments.image_directory, arguments.output_directory)


if __name__ == "__main__":
    main()
