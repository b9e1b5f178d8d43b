"""`predict` on still images."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import lgdata
from lgdata.geometry.directions import (
    angles_to_vectors,
    angular_error,
    compute_head_angles,
    vectors_to_angles,
)
from lgdata.io.images import write_image
from lgdata.testing import drawn_face, write_source
from tests.helpers import (
    SAMPLE_IMAGE_PATH,
    load_rows,
    parse_columns,
    parse_gaze,
    read_csv,
    run_cli,
    run_cli_expecting_error,
    run_predict,
)


@pytest.mark.parametrize("model", ["xgboost", "siamese", "mirror", "pretrained"])
def test_prediction_for_an_image_matches_evaluation_of_its_row(
    get_built_source, get_trained_run, model
):
    source = get_built_source("gazegene")
    run = model if model == "pretrained" else get_trained_run(model)
    recipe = "refined" if model == "pretrained" else "paper"
    run_cli(f"build gazegene --mesh --recipe {recipe} --out out --root", source.root)
    run_cli("evaluate --predictions rows.csv", run, "out")
    predictor = lgdata.GazePredictor(run, padding=0.25)
    dataset_rows = load_rows("out")
    rows = read_csv("rows.csv")
    assert rows
    for row, normalized_gaze in zip(rows, parse_gaze(rows), strict=True):
        image_path = source.root / "GazeGene_FaceCrops" / row["id"]
        (face,) = predictor(image_path, source.ground_truth[row["id"]].camera)
        expected_gaze = normalized_gaze @ np.reshape(dataset_rows[row["id"]]["rotation"], (3, 3))
        assert angular_error(face.vector, expected_gaze) < 0.1


def test_columns_match_ground_truth_and_gaze_attributes(get_built_source):
    source = get_built_source("folder")
    rows = run_predict("", source.root)
    portraits = list(source.ground_truth.values())
    head_angles = parse_columns(rows, "head_pitch", "head_yaw", "head_roll")
    true_head_angles = np.array([compute_head_angles(portrait.rotation) for portrait in portraits])
    mean_head_errors = np.degrees(np.abs(head_angles - true_head_angles).mean(axis=0))
    assert mean_head_errors == pytest.approx([0, 0, 0], abs=6)
    assert np.corrcoef(head_angles[:, 2], true_head_angles[:, 2])[0, 1] > 0.95
    positions = parse_columns(rows, "face_x", "face_y", "face_z")
    assert angular_error(positions, [portrait.position for portrait in portraits]).max() < 2
    assert positions[:, 2] == pytest.approx(280, rel=0.25)
    assert np.degrees(parse_columns(rows, "camera_angle")[:, 0]) == pytest.approx(
        angular_error(parse_gaze(rows), -positions), abs=0.01
    )
    (face,) = lgdata.GazePredictor()(rows[0]["path"])
    for name in lgdata.Prediction._fields[4:]:
        expected = pytest.approx(float(rows[0][name]), abs=1e-3) if rows[0][name] else None
        assert getattr(face, name) == expected


def compute_mean_prediction_error(root, ground_truth):
    true_gaze = [portrait.gaze for portrait in ground_truth.values()]
    return angular_error(parse_gaze(run_predict("", root)), true_gaze).mean()


def test_mean_error_on_thirty_subjects_is_under_6_degrees():
    portraits = [drawn_face(subject) for subject in range(30)]
    assert compute_mean_prediction_error("raw", write_source("folder", "raw", [portraits])) < 6


@pytest.mark.xfail(strict=True, reason="6.5 degrees: the third subject has a pitch offset of 12.")
def test_mean_error_on_three_subjects_is_under_6_degrees(get_built_source):
    source = get_built_source("folder")
    assert compute_mean_prediction_error(source.root, source.ground_truth) < 6


def test_color_mode_orientation_and_resolution_do_not_change_the_face():
    image = Image.open(SAMPLE_IMAGE_PATH)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Path("in").mkdir()
    image.save("in/rgb.png")
    image.convert("L").save("in/gray.png")
    image.convert("RGBA").save("in/rgba.PNG")
    image.rotate(90, expand=True).save("in/rotated.jpg", exif=exif, quality=95)
    image.resize((4096, 4800)).save("in/large.jpg")
    Image.new("RGB", (300, 200)).save("in/empty.png")
    rows = {Path(row["path"]).stem: row for row in run_predict("in --draw arrows")}
    assert rows.pop("empty")["status"] == "no_face"
    assert len(rows) == 5
    expected_eyes = parse_columns([rows["rgb"]], "eyes_x", "eyes_y")
    for name, row in rows.items():
        eyes = parse_columns([row], "eyes_x", "eyes_y") / (8 if name == "large" else 1)
        assert eyes == pytest.approx(expected_eyes, abs=3)
    gaze = dict(zip(rows, parse_gaze(rows.values()), strict=True))
    assert (gaze["rgba"] == gaze["rgb"]).all()
    assert angular_error(gaze["rotated"], gaze["rgb"]) < 3
    assert Image.open("arrows/rotated.jpg.gaze.jpg").size == image.size
    predictor = lgdata.GazePredictor()
    assert predictor(image.convert("RGBA"))[0].vector == pytest.approx(gaze["rgba"], abs=1e-4)
    assert predictor(image.convert("L"))[0].vector == pytest.approx(gaze["gray"], abs=1e-4)


def test_faces_of_different_sizes_are_each_detected_once():
    image = np.full((2400, 4000, 3), 150, np.uint8)
    boxes = [(100, 300, 1500), (2000, 1500, 500), (3300, 200, 260)]
    for subject, (left, top, size) in enumerate(boxes):
        image[top : top + size, left : left + size] = drawn_face(subject, size=size).pixels
    write_image(Path("=group.jpg"), image)
    rows = run_predict("=group.jpg")
    assert [float(row["eyes_x"]) for row in rows] == pytest.approx([850, 2250, 3430], abs=150)
    assert rows[0]["path"] == "'=group.jpg", "a spreadsheet must not evaluate it"


def test_corrupt_files_are_reported_and_the_others_are_processed():
    Path("in").mkdir()
    Path("in/good.jpg").write_bytes(SAMPLE_IMAGE_PATH.read_bytes())
    Path("in/partial.jpg").write_bytes(SAMPLE_IMAGE_PATH.read_bytes()[:9000])
    Path("in/text.mp4").write_text("not a video")
    stderr = run_cli_expecting_error("predict in --out gaze.csv")
    assert "partial.jpg: truncated" in stderr
    assert "text.mp4: not a readable video" in stderr
    assert [row["status"] for row in read_csv("gaze.csv")] == ["ok", "unreadable", "unreadable"]
    assert "partial.jpg" in run_cli_expecting_error("predict in/partial.jpg")
    assert "no such file" in run_cli_expecting_error("predict missing.jpg")


def test_calibration_corrects_a_subjects_offset():
    portraits = [drawn_face(0, frame) for frame in range(14)]
    portraits = [
        replace(portrait, gaze=angles_to_vectors(vectors_to_angles(portrait.gaze) + (0.2, -0.15)))
        for portrait in portraits
    ]
    write_source("folder", "calibration", [portraits[:8]])
    write_source("folder", "session", [portraits[8:]])
    true_gaze = np.array([portrait.gaze for portrait in portraits[8:]])
    uncalibrated_error, calibrated_error = (
        angular_error(parse_gaze(run_predict(f"session {options}")), true_gaze).mean()
        for options in ("", "--calibration calibration/labels.csv")
    )
    assert calibrated_error < uncalibrated_error / 2


def test_calibration_with_the_camera_as_target_reduces_camera_angle():
    image = cv2.copyMakeBorder(drawn_face().pixels, 0, 0, 500, 0, cv2.BORDER_REPLICATE)
    for index in range(9):
        write_image(Path(f"calibration/{index}.png"), image)
    lines = "".join(f"{index}.png,camera\n" for index in range(9))
    Path("calibration/labels.csv").write_text(f"image,target\n{lines}")
    uncalibrated_angle, calibrated_angle = (
        float(run_predict(f"calibration/0.png {options}")[0]["camera_angle"])
        for options in ("", "--calibration calibration/labels.csv")
    )
    assert calibrated_angle < 0.2 * uncalibrated_angle


def test_calibration_with_a_flipped_axis_is_rejected():
    portraits = [drawn_face(0, frame) for frame in range(9)]
    portraits = [replace(portrait, gaze=portrait.gaze * (-1, 1, 1)) for portrait in portraits]
    write_source("folder", "calibration", [portraits])
    stderr = run_cli_expecting_error("predict calibration --calibration calibration/labels.csv")
    assert "(yaw) looks flipped" in stderr


def test_opencv_camera_file_corrects_lens_distortion():
    image = cv2.copyMakeBorder(drawn_face(size=400).pixels, 0, 0, 400, 0, cv2.BORDER_REPLICATE)
    camera_matrix = np.array([[450.0, 0, 400], [0, 450, 200], [0, 0, 1]])
    distortion = np.array([-0.25, 0.05, 0, 0, 0])
    maps = cv2.initInverseRectificationMap(
        camera_matrix, distortion, np.eye(3), camera_matrix, (800, 400), cv2.CV_32FC1
    )
    write_image(Path("ideal.png"), image)
    write_image(Path("distorted.png"), cv2.remap(image, *maps, cv2.INTER_CUBIC))

    def predict_position(arguments):
        position = parse_columns(run_predict(arguments), "face_x", "face_z")
        assert np.isfinite(position).all()
        return position

    expected_position = predict_position("ideal.png --focal 450")
    uncorrected_position = predict_position("distorted.png --focal 450")
    assert uncorrected_position != pytest.approx(expected_position, rel=0.05)
    for name in ("camera.yml", "camera.xml", "camera.json"):
        storage = cv2.FileStorage(name, cv2.FILE_STORAGE_WRITE)
        storage.write("camera_matrix", camera_matrix)
        storage.write("distortion_coefficients", distortion)
        storage.release()
        position = predict_position(f"distorted.png --camera-file {name}")
        assert position == pytest.approx(expected_position, rel=0.03)
    stderr = run_cli_expecting_error("predict --camera-file camera.yml", SAMPLE_IMAGE_PATH)
    assert "is for images of 800 x 400" in stderr
