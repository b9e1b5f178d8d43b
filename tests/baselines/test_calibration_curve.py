"""`evaluate --calibrate 0,1,3,9`."""

import numpy as np
import polars as pl
import pytest
from PIL import Image

import lgdata
from lgdata.baselines.models.calibration import Calibration
from lgdata.errors import LgdataError
from lgdata.geometry.directions import angles_to_vectors
from tests.baselines.analysis_fixtures import create_predictions, create_table
from tests.helpers import run_cli_expecting_error, run_cli_json

TABLE = create_table()
OFFSETS_DEG = np.tile([-6, -4, -2, 3, 5, 7], 20)
PREDICTIONS = create_predictions(TABLE, OFFSETS_DEG + np.random.default_rng(1).normal(0, 1, 120))


def compute_curve(sample_counts, table=TABLE, predictions=PREDICTIONS, **options):
    return lgdata.evaluate(predictions, table, calibrate=sample_counts, **options).calibration_curve


def test_single_draw_matches_single_calibration_at_both_ends():
    curve = compute_curve([0, 3, 9], draws=1, seed=4)
    single = lgdata.evaluate(PREDICTIONS, TABLE, calibrate=9, seed=4)
    assert curve.count == single.count == 120 - 6 * 9
    assert curve.points[0].error.mean == pytest.approx(single.uncalibrated)
    assert curve.points[-1].error.mean == pytest.approx(single.mean)
    assert curve.points[-1].error.interval == pytest.approx(single.interval)
    assert curve.points[-1].change.mean == pytest.approx(single.mean - single.uncalibrated)


def test_calibration_sets_are_nested_and_never_scored(monkeypatch):
    fitted_labels = []
    fit = Calibration.fit

    def record_fit(predicted_gaze, true_gaze):
        fitted_labels.append(set(true_gaze[..., 0].ravel().tolist()))
        return fit(predicted_gaze, true_gaze)

    scored_rows = lgdata.evaluate(PREDICTIONS, TABLE, calibrate=9).rows
    monkeypatch.setattr(Calibration, "fit", record_fit)
    compute_curve([9, 1, 3], draws=1)
    assert list(map(len, fitted_labels)) == [6, 18, 54]
    assert fitted_labels[0] < fitted_labels[1] < fitted_labels[2]
    assert fitted_labels[2].isdisjoint(scored_rows["true_x"])


def test_error_falls_with_each_count_and_varies_between_draws():
    points = compute_curve([0, 1, 3, 9]).points
    assert (np.diff([point.error.mean for point in points]) < 0).all()
    assert all(point.change.interval[1] < 0 < point.draw_std for point in points[1:])


def test_subject_with_too_few_rows_is_in_no_point():
    table = TABLE.filter((pl.col("subject") != "s0") | (pl.int_range(120) < 6 * 9))
    predictions = create_predictions(table, np.where(table["subject"] == "s0", 50, 2))
    curve = compute_curve([0, 1, 9], table, predictions)
    assert (curve.subjects, curve.skipped_subjects, curve.count) == (5, 1, 5 * 11)
    assert curve.points[0].error.mean == pytest.approx(2, abs=1e-3)
    assert curve.points[1].error.mean < 2


def test_batched_fit_equals_fit_per_subject():
    predicted_gaze, true_gaze = angles_to_vectors(
        np.random.default_rng(0).normal(size=(2, 4, 5, 2))
    )
    batched = Calibration.fit(predicted_gaze, true_gaze)
    for index in range(4):
        single = Calibration.fit(predicted_gaze[index], true_gaze[index])
        assert batched.offset[index] == pytest.approx(single.offset)
        assert batched.gain[index] == pytest.approx(single.gain)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"calibrate": [0, 20]}, "none is left"),
        ({"calibrate": [0, -1]}, "at least 0"),
        ({"calibrate": "0,1"}, "an integer"),
        ({"calibrate": []}, "1 to 50"),
        ({"calibrate": 3, "draws": 5}, "needs a curve"),
        ({"calibrate": [0, 3], "draws": 0}, "from 1 to"),
    ],
)
def test_invalid_calibration_is_refused(options, expected_message):
    with pytest.raises(LgdataError, match=expected_message):
        lgdata.evaluate(PREDICTIONS, TABLE, **options)


def test_cli_writes_curve_and_figure(folder_dataset):
    result = run_cli_json("evaluate pretrained --calibrate 0,1,3 --out out", folder_dataset)
    assert [point["samples"] for point in result["calibration_curve"]["points"]] == [0, 1, 3]
    assert (result["count"], result["calibration_curve"]["count"]) == (15, 6)
    assert Image.open("out/calibration.png").width > 700
    assert "'x'" in run_cli_expecting_error("evaluate pretrained --calibrate 0,x", folder_dataset)
