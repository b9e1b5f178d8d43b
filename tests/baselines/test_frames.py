"""`--frame`: the renderer's ground truth scores 0 on every source, in the source's own frame."""

import numpy as np
import polars as pl
import pytest
from scipy.io import loadmat
from scipy.spatial.transform import Rotation

import lgdata
from lgdata.errors import LgdataError
from lgdata.loaders.synthetic import truth
from lgdata.testing import write_source
from tests.baselines.fixtures import write_predictions
from tests.helpers import load_rows, run_cli, run_cli_expecting_error, run_cli_json

MAX_ERROR_DEG = 0.02  # Float32 storage and the labels' decimal places.


def compute_max_error(gaze_by_id, dataset, frame="camera"):
    path = write_predictions("perfect.csv", gaze_by_id)
    return lgdata.evaluate(path, dataset, "all", frame=frame).rows["error"].max()


def rotate_into_ray_frame(gaze, position):
    """Return `gaze` as seen by a camera that pans and then tilts toward `position`."""
    x, y, z = position
    camera = Rotation.from_euler("YX", [np.arctan2(x, z), -np.arctan2(y, np.hypot(x, z))])
    return camera.inv().apply(gaze)


@pytest.mark.parametrize("source", ["folder", "gazegene", "mpiifacegaze", "eth-xgaze"])
def test_true_gaze_in_real_camera_scores_zero(source, get_built_source):
    built = get_built_source(source)
    gaze_by_id = {row_id: face.gaze for row_id, face in built.ground_truth.items()}
    assert compute_max_error(gaze_by_id, built.dataset_directory) < MAX_ERROR_DEG
    assert compute_max_error(gaze_by_id, built.dataset_directory, "normalised") > 3


def test_synthetic_ground_truth_scores_zero(synthetic_dataset):
    row_ids = list(load_rows(synthetic_dataset))[:20]
    gaze_by_id = {row_id: truth(row_id).shot.gaze for row_id in row_ids}
    assert compute_max_error(gaze_by_id, synthetic_dataset) < MAX_ERROR_DEG


def test_target_labels_are_in_real_camera(get_built_source):
    built = get_built_source("gazecapture")
    gaze_by_id = {row_id: face.gaze for row_id, face in built.ground_truth.items()}
    # These labels run from the estimated eye position, so they are not exactly the ground truth.
    assert compute_max_error(gaze_by_id, built.dataset_directory) < 2
    assert compute_max_error(gaze_by_id, built.dataset_directory, "ray") > 4


def test_gaze360_labels_score_zero_in_camera_and_ray_frames(get_built_source):
    built = get_built_source("gaze360")
    labels = loadmat(built.root / "metadata.mat")["gaze_dir"]
    gaze_by_id = dict(zip(built.ground_truth, labels * (-1, -1, 1), strict=True))
    for frame in ("camera", "ray"):
        assert compute_max_error(gaze_by_id, built.dataset_directory, frame) < MAX_ERROR_DEG
    x, y, z = labels.T  # The angles of Gaze360's own code need no conversion.
    angles = {"id": list(gaze_by_id), "yaw_rad": np.arctan2(x, -z), "pitch_rad": np.arcsin(y)}
    result = lgdata.evaluate(angles, built.dataset_directory, "all", frame="camera")
    assert result.mean < MAX_ERROR_DEG


def test_columbia_labels_score_zero_with_and_without_manifest(get_built_source):
    built = get_built_source("columbia")
    angles = pl.DataFrame({"id": list(built.ground_truth)}).with_columns(
        pitch_deg=pl.col("id").str.extract(r"(-?\d+)V").cast(float),
        yaw_deg=-pl.col("id").str.extract(r"(-?\d+)H").cast(float),
    )
    table = pl.read_parquet(built.dataset_directory / "data/*.parquet")
    for dataset in (built.dataset_directory, table):
        result = lgdata.evaluate(angles, dataset, "all", frame="camera")
        assert result.rows["error"].max() < MAX_ERROR_DEG


@pytest.mark.parametrize("source", ["gazegene", "eth-xgaze"])
def test_true_gaze_relative_to_ray_scores_near_zero(source, get_built_source):
    built = get_built_source(source)
    gaze_by_id = {
        row_id: rotate_into_ray_frame(face.gaze, face.position)
        for row_id, face in built.ground_truth.items()
    }
    # The ray to a face that is not prenormalized is estimated from its landmarks.
    max_error_deg = MAX_ERROR_DEG if source == "eth-xgaze" else 1
    assert compute_max_error(gaze_by_id, built.dataset_directory, "ray") < max_error_deg
    assert compute_max_error(gaze_by_id, built.dataset_directory, "camera") > 4


def test_renormalized_patches_keep_real_camera(get_built_source):
    built = get_built_source("eth-xgaze")
    dataset = lgdata.build("eth-xgaze", built.root, "refined", recipe="refined")
    gaze_by_id = {row_id: face.gaze for row_id, face in built.ground_truth.items()}
    assert compute_max_error(gaze_by_id, dataset) < MAX_ERROR_DEG


@pytest.mark.parametrize("original", ["gaze360", "eth-xgaze"])
def test_gazehub_copy_has_frame_of_its_original(original, synthetic_subjects):
    faces = write_source("gazehub", "raw", synthetic_subjects, dataset=original)
    dataset = lgdata.build("gazehub", "raw", "out", options={"dataset": original})
    gaze_by_id = {
        row_id: rotate_into_ray_frame(face.gaze, face.position)
        if original == "gaze360"
        else face.gaze
        for row_id, face in faces.items()
    }
    assert compute_max_error(gaze_by_id, dataset) < MAX_ERROR_DEG


def test_dataset_without_rotation_is_refused(get_built_source):
    built = get_built_source("gazehub")
    path = write_predictions("a.csv", dict.fromkeys(built.ground_truth, (0, 0, -1)))
    assert "--frame camera needs each row's `rotation`" in run_cli_expecting_error(
        "evaluate --frame camera", path, built.dataset_directory
    )


def test_table_with_ambiguous_label_frame_is_refused(get_built_source):
    table = pl.read_parquet(get_built_source("gaze360").dataset_directory / "data/*.parquet")
    with pytest.raises(LgdataError, match="Pass the stored dataset"):
        lgdata.evaluate(table.select("id", "gaze"), table, frame="camera")


def test_frame_applies_per_entry_and_wrong_frame_warns(get_built_source):
    built = get_built_source("folder")
    dataset = built.dataset_directory
    write_predictions("a.csv", {row_id: face.gaze for row_id, face in built.ground_truth.items()})
    assert "0.0 with --frame camera" in run_cli("evaluate a.csv", dataset).stderr
    assert not run_cli("evaluate --frame camera --predictions b.csv a.csv", dataset).stderr
    result = run_cli_json("compare --frame crop=camera", dataset, "crop=a.csv", "b.csv")
    assert max(row["error"]["mean"] for row in result["entries"]) < MAX_ERROR_DEG
    result = run_cli_json("compare --frame camera", dataset, "a.csv", "pretrained")
    assert [row["frame"] for row in result["entries"]] == ["camera", "normalised"]
    assert "always predicts" in run_cli_expecting_error("evaluate pretrained --frame ray", dataset)
