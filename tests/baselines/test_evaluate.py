"""`evaluate` and `importance`."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import lgdata
from lgdata.baselines.data import open_dataset
from lgdata.baselines.models.calibration import Calibration
from lgdata.geometry.directions import angles_to_vectors, angular_error, vectors_to_angles
from lgdata.recipes import REFINED
from tests.baselines.fixtures import get_split_rows
from tests.helpers import (
    load_rows,
    parse_gaze,
    read_csv,
    run_cli,
    run_cli_expecting_error,
    run_cli_json,
    stack_column,
)


def test_summary_statistics_match_predictions_file(get_trained_run, synthetic_dataset):
    result = run_cli_json(
        "evaluate --predictions rows.csv", get_trained_run("siamese"), synthetic_dataset
    )
    predictions = {row["id"]: row for row in read_csv("rows.csv")}
    test_rows = get_split_rows(load_rows(synthetic_dataset), "test")
    predicted_gaze = parse_gaze([predictions[row_id] for row_id in test_rows])
    errors = angular_error(predicted_gaze, stack_column(test_rows, "gaze"))
    summary = [result[name] for name in ("mean", "std", "median", "count", "retention")]
    assert summary == pytest.approx(
        [errors.mean(), errors.std(), np.median(errors), len(test_rows), len(test_rows) / 100],
        abs=1e-3,
    )
    assert result["interval"][0] < result["mean"] < result["interval"][1]
    for groups in (result["by_subject"], result["by_angle"]):
        error_sum = sum(group["count"] * group["mean"] for group in groups.values())
        assert error_sum == pytest.approx(errors.sum(), abs=0.1)


def test_predictions_output_refuses_to_overwrite_foreign_file(get_trained_run, synthetic_dataset):
    Path("labels.csv").write_text("image,gaze_x\n")
    assert "--overwrite" in run_cli_expecting_error(
        "evaluate --predictions labels.csv", get_trained_run("siamese"), synthetic_dataset
    )
    assert Path("labels.csv").read_text() == "image,gaze_x\n"


def test_training_subjects_are_never_scored_by_default(get_trained_run, get_built_source):
    run_cli("build synthetic --limit 30 --out smaller")
    assert run_cli_json("evaluate", get_trained_run("siamese"), "smaller")["split"] == "test"
    cross_dataset_result = run_cli_json(
        "evaluate", get_trained_run("siamese"), get_built_source("gazegene").dataset_directory
    )
    assert (cross_dataset_result["split"], cross_dataset_result["count"]) == ("all", 15)
    assert "constant gaze" in run_cli("evaluate pretrained smaller --split train").stdout


def test_calibration_fits_offset_and_gain():
    angles = np.random.default_rng(0).uniform(-0.5, 0.5, (4000, 2))
    true_gaze = angles_to_vectors(angles * (1.2, 0.9) + (0.1, -0.05))
    calibrated_gaze = Calibration.fit(angles_to_vectors(angles), true_gaze)(
        angles_to_vectors(angles)
    )
    assert angular_error(calibrated_gaze, true_gaze).max() < 0.3


def test_calibration_is_per_subject_and_scored_on_held_out_rows(synthetic_dataset):
    table = load_rows(synthetic_dataset)
    subjects = stack_column(table, "subject")
    offsets = np.array([0.2 if subject[-1] in "02468" else -0.2 for subject in subjects])
    gaze = angles_to_vectors(vectors_to_angles(stack_column(table, "gaze")) + offsets[:, None])
    Path("biased").mkdir()
    columns = {
        "subject": subjects,
        "landmarks": list(stack_column(table, "landmarks")),
        "gaze": list(gaze),
    }
    pq.write_table(pa.table(columns), "biased/test.parquet")
    # The pretrained run was trained on most of these subjects, which the default would exclude.
    result = lgdata.evaluate("pretrained", "biased", "all", calibrate=5)
    assert result.count == len(table) - 5 * 100
    assert result.mean < 0.85 * result.uncalibrated
    assert "none is left" in run_cli_expecting_error(
        "evaluate pretrained --calibrate 10", synthetic_dataset
    )


@pytest.mark.parametrize("model", ["xgboost", "siamese", "mirror"])
def test_batched_importance_equals_one_forward_pass_per_permutation(
    get_trained_run, synthetic_dataset, model
):
    run = lgdata.load_run(get_trained_run(model))
    result = run_cli_json(
        "importance --repeats 3 --figure importance.png", run.folder, synthetic_dataset
    )
    rows = open_dataset(synthetic_dataset).extract_features("validation", run.features)
    assert result["groups"].keys() == run.features.groups.keys() != set()
    assert ("relative position" in result["groups"]) == (model == "siamese")
    for name, point_indices in run.features.groups.items():
        errors = []
        for repeat in range(3):
            permutation = np.random.default_rng([0, repeat]).permutation(len(rows))
            features = rows.features.reshape(len(rows), -1, 2).copy()
            features[:, point_indices] = features[permutation][:, point_indices]
            predicted_gaze = run.regressor(features.reshape(len(rows), -1))
            errors.append(angular_error(predicted_gaze, rows.gaze).mean())
        assert result["groups"][name]["mean"] == pytest.approx(
            np.mean(errors) - result["error"], abs=1e-3
        )
    assert Image.open("importance.png").width > 700


def test_recipe_mismatch_warning_names_differing_field(get_built_source):
    recipe = replace(REFINED, brighten=False)
    lgdata.build("gazegene", get_built_source("gazegene").root, "out", recipe=recipe)
    assert "this dataset is refined (brighten=False)" in run_cli("evaluate pretrained out").stderr
