"""Accuracy bounds on real images, which are not in the repository."""

import numpy as np
import pytest

import lgdata
from tests.helpers import SHARED_DIRECTORY, needs_shared, parse_columns, read_csv

pytestmark = needs_shared


@pytest.fixture(scope="module")
def columbia_dataset(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("datasets") / "columbia"
    root = SHARED_DIRECTORY / "faces/columbia"
    return lgdata.build("folder", root, output_directory, recipe="refined")


def test_pretrained_model_meets_accuracy_bounds_on_columbia(columbia_dataset):
    evaluation = lgdata.evaluate("pretrained", columbia_dataset)
    assert evaluation.retention > 0.95
    assert evaluation.mean < 6.5


@pytest.mark.xfail(
    strict=True, reason="The gain is 0.67 within 10 degrees of the camera. See docs/accuracy.md."
)
def test_pretrained_model_has_a_vertical_gain_above_0_8_on_columbia(columbia_dataset):
    lgdata.evaluate("pretrained", columbia_dataset, predictions="rows.csv")
    vertical_gain, _ = np.polyfit(*parse_columns(read_csv("rows.csv"), "true_y", "gaze_y").T, 1)
    assert vertical_gain > 0.8


def test_portraits_with_eye_contact_have_a_small_camera_angle():
    rows = lgdata.predict(SHARED_DIRECTORY / "faces/london").rows
    assert [row.status for row in rows] == ["ok"] * 136
    assert np.degrees(np.mean([row.camera_angle for row in rows])) < 5


@pytest.mark.parametrize(
    ("name", "expected_status"),
    [
        ("fist/fist.png", "ok"),
        ("lost-face/wide.png", "ok"),
        ("sunglasses/covered.jpg", "eyes_hidden"),
        ("closed-eyes/shut_fairface_1298.jpg", "eyes_closed"),
        ("closed-eyes/shut_fairface_1900.jpg", "eyes_closed"),
        ("closed-eyes/shut_fairface_3886.jpg", "eyes_closed"),
        ("closed-eyes/shut_still.png", "eyes_closed"),
        ("coverings/white_mask.jpg", "ok"),
        ("coverings/white_veil.jpg", "ok"),
        ("not-a-face/lettering.png", "no_face"),
        ("edge/020_no_eyes.png", "no_face"),
    ],
)
def test_difficult_image_gets_one_row_with_the_expected_status(name, expected_status):
    rows = lgdata.predict(SHARED_DIRECTORY / "faults" / name).rows
    assert [row.status for row in rows] == [expected_status]


def test_blink_of_a_small_face_is_detected():
    rows = lgdata.predict(SHARED_DIRECTORY / "faces/video/yes.mkv").rows
    assert [row.status for row in rows[53:60]] == ["ok"] * 3 + ["eyes_closed"] * 3 + ["ok"]
