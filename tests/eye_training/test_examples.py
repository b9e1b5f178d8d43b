"""Redirected eyes, state labels, and the choice of visibility checks."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest

from lgdata.detect.eyes.network import needs_visibility_checks
from lgdata.eye_training.examples import EXAMPLE_DTYPE, Example
from lgdata.eye_training.redirection import redirect_gaze
from lgdata.eye_training.sampling import compute_opening_weights
from lgdata.geometry.eye_patches import STATE_OPEN
from lgdata.io.images import write_image
from lgdata.recipes import LEGACY_EYE_NETWORK_ID
from lgdata.testing import drawn_face
from tests.helpers import run_cli_expecting_error


def draw_frontal_eye():
    lid_angles = np.linspace(np.pi, -np.pi, 16, endpoint=False)
    lids = (64, 38) + np.column_stack([32 * np.cos(lid_angles), 15 * np.sin(lid_angles)])
    iris = (64, 38) + 11 * np.array([(0, 0), (1, 0), (0, -1), (-1, 0), (0, 1)])
    image = np.full((76, 128), 170, np.uint8)
    cv2.ellipse(image, (64, 38), (32, 15), 0, 0, 360, 220, -1)
    cv2.circle(image, (64, 38), 11, 30, -1)
    example = Example(image, np.vstack([iris, lids]), (0, 0, -1), np.zeros(2), STATE_OPEN, False)
    return np.array([example], EXAMPLE_DTYPE)[0]


def test_redirected_iris_is_drawn_at_its_landmark_and_moves_with_the_label():
    rng = np.random.default_rng(0)
    examples = [redirect_gaze(draw_frontal_eye(), rng) for _ in range(40)]
    examples = [example for example in examples if example.state == STATE_OPEN]
    assert len(examples) > 30
    centroids = np.array([np.argwhere(e.image < 100).mean(axis=0)[::-1] for e in examples])
    iris_centers = np.array([example.landmarks[0] for example in examples])
    axes = np.array([example.optical_axis for example in examples])
    assert np.linalg.norm(centroids - iris_centers, axis=1).mean() < 1.5
    for axis in (0, 1):
        assert np.corrcoef(centroids[:, axis], axes[:, axis])[0, 1] > 0.9


def test_opening_weights_move_the_mean_to_the_reference_and_keep_the_spread():
    openings = np.random.default_rng(0).normal(18, 3, 20_000)
    weights = compute_opening_weights(openings, np.array([19.0, 20.0]))
    mean = np.average(openings, weights=weights)
    assert mean == pytest.approx(19.5, abs=0.2)
    assert np.average((openings - mean) ** 2, weights=weights) ** 0.5 == pytest.approx(3, rel=0.1)


@pytest.mark.parametrize(
    ("content", "expected_cause"),
    [
        ("image,state\n0.jpg,shut\n", "row 1 needs"),
        ("file,state\n0.jpg,open\n", "row 1 needs"),
        ("image,state\nother.jpg,open\n", "names no image"),
    ],
)
def test_invalid_state_labels_are_reported_with_their_file(content, expected_cause):
    write_image(Path("photos/0.jpg"), drawn_face(0).pixels)
    Path("states.csv").write_text(content)
    message = run_cli_expecting_error("train-eyes photos photos --states states.csv --out eyes")
    assert re.search(rf"states\.csv: .*{expected_cause}", message)


def test_legacy_network_keeps_its_visibility_checks():
    assert needs_visibility_checks(LEGACY_EYE_NETWORK_ID)
