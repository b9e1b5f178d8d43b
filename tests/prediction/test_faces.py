"""False detections are rejected, and a gaze requires an open, unoccluded eye."""

import cv2
import numpy as np
import pytest
from PIL import Image

import lgdata
from lgdata.geometry.directions import angular_error
from lgdata.testing import drawn_face
from tests.helpers import PROJECT_DIRECTORY, SAMPLE_IMAGE_PATH, load_rows, parse_columns, read_csv


@pytest.fixture(scope="module", params=["pretrained", "siamese"])
def predictor(request, get_trained_run):
    """Return a predictor of the `refined` recipe, and then one of the `paper` recipe."""
    model = get_trained_run("siamese") if request.param == "siamese" else request.param
    return lgdata.GazePredictor(model)


def predict_valid_faces(predictor, images):
    return [face for faces in predictor.batch(images) for face in faces if face.status == "ok"]


def test_color_blobs_and_a_drawn_skull_get_no_gaze(predictor):
    grids = np.random.default_rng(1).integers(0, 256, (120, 5, 5, 3), np.uint8)
    skull = np.full((300, 300, 3), 25, np.uint8)
    cv2.ellipse(skull, (150, 150), (80, 110), 0, 0, 360, (220, 220, 210), -1)
    for center, axes in (((115, 125), (24, 20)), ((185, 125), (24, 20)), ((150, 172), (10, 15))):
        cv2.ellipse(skull, center, axes, 0, 0, 360, (25, 25, 25), -1)
    cv2.line(skull, (115, 215), (185, 215), (25, 25, 25), 7)
    blobs = [cv2.resize(grid, (240, 240), interpolation=cv2.INTER_CUBIC) for grid in grids]
    assert predict_valid_faces(predictor, [skull, *blobs]) == []
    assert len(predict_valid_faces(predictor, [skull, drawn_face(0).pixels])) == 1


def test_upside_down_face_gets_the_rotated_gaze_or_none(predictor, synthetic_subjects):
    images = [np.asarray(Image.open(SAMPLE_IMAGE_PATH))]
    images += [portrait.pixels for portraits in synthetic_subjects for portrait in portraits]
    errors = [
        angular_error(rotated_face.vector * (-1, -1, 1), predictor(image)[0].vector)
        for image in images
        for rotated_face in predict_valid_faces(predictor, [image[::-1, ::-1]])
    ]
    assert len(predict_valid_faces(predictor, images)) == len(images)
    if predictor.pipeline.recipe.eyes:  # Only this recipe refits a face that is upside down.
        assert len(errors) == len(images)
    assert max(errors, default=0) < 10


@pytest.mark.parametrize(
    ("options", "expected_status"),
    [({"blink": 1}, "eyes_closed"), ({"cover": "sunglasses"}, "eyes_hidden")],
)
def test_closed_or_occluded_eyes_get_their_status_and_no_gaze(predictor, options, expected_status):
    for subject in range(4):
        (face,) = predictor(drawn_face(subject, **options).pixels)
        assert face.status == expected_status
        assert np.isnan([*face.vector, face.camera_angle, face.uncertainty]).all()
        assert np.isfinite(face.head_yaw)


def test_eyes_outside_the_image_give_no_gaze(predictor, synthetic_subjects):
    portraits = [portrait for portraits in synthetic_subjects for portrait in portraits]
    images = [portrait.pixels for portrait in portraits]
    assert len(predict_valid_faces(predictor, images)) == len(images)
    crops = [portrait.pixels[int(portrait.eyes[1] * 288) + 8 :] for portrait in portraits]
    assert predict_valid_faces(predictor, crops) == []


def test_one_unoccluded_eye_is_enough_for_a_gaze(synthetic_subjects):
    predictor = lgdata.GazePredictor()
    errors = []
    for portrait in synthetic_subjects[0] + synthetic_subjects[1]:
        (face,) = predictor(portrait.pixels)
        image = portrait.pixels.copy()
        cv2.circle(image, face.landmarks[0].astype(int).tolist(), 19, (205, 170, 150), -1)
        (occluded_face,) = predictor(image)
        assert occluded_face.status == "ok"
        assert np.isnan(occluded_face.openness_left)
        assert occluded_face.openness_right > 0.4
        errors.append(angular_error(occluded_face.vector, face.vector))
    assert np.mean(errors) < 5


def test_most_uncertain_decile_has_twice_the_error_of_the_least(refined_dataset):
    evaluation = lgdata.evaluate("pretrained", refined_dataset, "all", predictions="rows.csv")
    uncertainties = {
        row_id: np.nanmin(np.array(row["eye_uncertainty"], float))
        for row_id, row in load_rows(refined_dataset).items()
    }
    sorted_rows = sorted(read_csv("rows.csv"), key=lambda row: uncertainties[row["id"]])
    errors = parse_columns(sorted_rows, "error")
    assert errors[-evaluation.count // 10 :].mean() > 2 * errors[: evaluation.count // 10].mean()


def test_pretrained_model_has_a_gain_near_1_at_wide_angles(refined_dataset):
    lgdata.evaluate("pretrained", refined_dataset, "all", predictions="rows.csv")
    for axis in "xy":
        columns = parse_columns(read_csv("rows.csv"), f"true_{axis}", f"gaze_{axis}")
        assert 0.9 < np.polyfit(*columns.T, 1)[0] < 1.1


def test_blurred_face_gets_a_gaze_with_higher_uncertainty():
    sharp_image = np.asarray(Image.open(SAMPLE_IMAGE_PATH))
    predictor = lgdata.GazePredictor()
    (face,) = predictor(cv2.GaussianBlur(sharp_image, (0, 0), 9))
    assert face.status == "ok"
    assert face.uncertainty > 2 * predictor(sharp_image)[0].uncertainty


def test_stored_run_keeps_its_eye_network_and_its_blur_check():
    """The expected values are those of lgdata 0.3.1."""
    predictor = lgdata.GazePredictor(PROJECT_DIRECTORY / "tests/format-2/mirror")
    sharp_image = np.asarray(Image.open(SAMPLE_IMAGE_PATH))
    (face,) = predictor(sharp_image)
    assert angular_error(face.vector, np.array([-0.0211, -0.0346, -0.9992])) < 0.5
    assert face.uncertainty == pytest.approx(0.138, abs=0.005)
    (blurred_face,) = predictor(cv2.GaussianBlur(sharp_image, (0, 0), 9))
    assert blurred_face.uncertainty == 0.35
    assert np.isnan([blurred_face.openness_left, blurred_face.openness_right]).all()


@pytest.mark.parametrize("skin_gain", [1, 0.45, 0.25])
def test_face_behind_a_white_mask_gets_a_gaze_at_any_skin_brightness(skin_gain, synthetic_subjects):
    predictor = lgdata.GazePredictor()
    for portraits in synthetic_subjects:
        iris_centers = predictor(portraits[0].pixels)[0].landmarks[[0, 9]]
        outline = np.array([(0, 0.3), (1.1, 0.45), (0.7, 1.8), (-0.7, 1.8), (-1.1, 0.45)])
        outline_px = iris_centers.mean(axis=0) + outline * np.ptp(iris_centers[:, 0])
        image = (portraits[0].pixels * skin_gain).astype(np.uint8)
        cv2.fillPoly(image, [outline_px.astype(np.int32)], (245, 245, 245))
        assert [face.status for face in predictor(image)] == ["ok"]
