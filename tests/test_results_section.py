"""The manual's results section runs as written, and writes every table and figure."""

from importlib.metadata import distribution
from pathlib import Path

import polars as pl

from lgdata.io.images import write_image
from lgdata.testing import drawn_face
from tests.helpers import PROJECT_DIRECTORY, copy_directory
from tests.test_docs import find_code_blocks

PAGE = PROJECT_DIRECTORY / "docs/results-section.md"
DLIB_WEIGHTS = "face_recognition_models/models/shape_predictor_68_face_landmarks.dat"
SPLIT_BY_SUBJECT = ["train", "train", "validation", "test", "test"]
IMAGES_PER_SUBJECT = 14


def write_labeled_images(directory):
    labels = []
    for subject, split in enumerate(SPLIT_BY_SUBJECT):
        for frame in range(IMAGES_PER_SUBJECT):
            face = drawn_face(subject, frame)
            file_name = f"{subject}-{frame}.jpg"
            write_image(directory / file_name, face.pixels)
            labels.append((file_name, f"s{subject}", split, *face.gaze.tolist()))
    columns = ["image", "subject", "split", "gaze_x", "gaze_y", "gaze_z"]
    pl.DataFrame(labels, columns, orient="row").write_csv(directory / "labels.csv")


def test_page_has_fewer_than_60_lines():
    assert len(PAGE.read_text().splitlines()) < 60


def test_script_writes_every_table_and_figure(refined_dataset):
    write_labeled_images(Path("raw/lab"))
    copy_directory(refined_dataset, "landmarkgaze/synthetic")
    Path("dlib.dat").symlink_to(distribution("face-recognition-models").locate_file(DLIB_WEIGHTS))
    (script,) = find_code_blocks(PAGE, "python")
    namespace = {"__name__": "__main__"}

    exec(script, namespace)

    cells = namespace["results"].cells
    assert len(cells) == 2 * 2 * 2  # Variants, training sets and test sets.
    assert set(cells["seeds"]) == {2}
    assert (cells.filter(model="No head pose")["difference"] != 0).all()
    assert "No head pose" in Path("paper/cross/tables.tex").read_text()
    assert [entry.dataset for entry in namespace["slices"].entries] == ["data/lab", "data/dlib"]
    assert r"by head\_yaw\_deg" in Path("paper/detectors/comparison.tex").read_text()
    assert [point.samples for point in namespace["curve"].calibration_curve.points] == [0, 1, 3, 9]
    for path in ("cross/ablation", "detectors/groups", "calibration/calibration"):
        assert Path(f"paper/{path}.pdf").stat().st_size > 1000
