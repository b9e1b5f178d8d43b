"""The contract suite, over every built-in loader."""

import re
from importlib.metadata import entry_points

import numpy as np
import pytest

from lgdata.geometry.directions import angles_to_vectors, angular_error, get_forward_vector
from lgdata.testing import LAYOUTS, check_loader
from tests.helpers import (
    compute_checksums,
    copy_directory,
    load_rows,
    run_cli,
    run_cli_expecting_error,
    stack_column,
)


def test_every_built_in_loader_is_in_the_contract_suite():
    built_in_sources = {
        entry_point.name
        for entry_point in entry_points(group="lgdata.loaders")
        if entry_point.dist.name == "lgdata"
    }
    assert built_in_sources == {*LAYOUTS, "synthetic"}
    assert len(check_loader("synthetic", size=13)) == 13


@pytest.mark.parametrize("source", LAYOUTS)
def test_loader_satisfies_the_contract_and_yields_every_id(source, get_built_source):
    built_source = get_built_source(source)
    samples = check_loader(source, built_source.root)
    assert {sample.id for sample in samples} == built_source.ground_truth.keys()


def stack_directions(table, prefix):
    pitch = stack_column(table, f"{prefix}_pitch")
    yaw = stack_column(table, f"{prefix}_yaw")
    return angles_to_vectors(np.column_stack([pitch, yaw]).astype(float))  # Null is NaN.


@pytest.mark.parametrize("source", LAYOUTS)
def test_built_gaze_and_head_pose_match_ground_truth(source, get_built_source):
    built_source = get_built_source(source)
    table = load_rows(built_source.dataset_directory)
    assert len(table) >= len(built_source.ground_truth) - 2
    assert {row["split"] for row in table.values()} == {"train", "validation", "test"}
    faces = [built_source.ground_truth[row_id] for row_id in table]

    gaze = stack_column(table, "gaze")
    expected_gaze = np.array([face.normalising @ face.gaze for face in faces])
    assert angular_error(gaze, expected_gaze).mean() < 1
    assert angular_error(stack_directions(table, "gaze"), gaze).max() < 0.01
    # GazeHub does not store the rotation to the real camera. GazeCapture labels a target instead
    # of a direction, so each row's gaze depends on the face's estimated distance.
    if source not in ("gazehub", "gazecapture"):
        rotations = stack_column(table, "rotation").reshape(-1, 3, 3)
        camera_frame_gaze = np.einsum("nji,nj->ni", rotations, gaze)
        assert angular_error(camera_frame_gaze, np.array([face.gaze for face in faces])).max() < 1

    expected_heads = [face.normalising @ get_forward_vector(face.rotation) for face in faces]
    head_errors = angular_error(stack_directions(table, "head"), np.array(expected_heads))
    if source == "gazehub":  # Its mirrored rows have no head pose.
        is_unmirrored = [row_id.endswith(("1.jpg", "3.jpg", "5.jpg")) for row_id in table]
        head_errors = head_errors[is_unmirrored]
    assert head_errors.mean() < 7
    assert "Sound" in run_cli("verify", built_source.dataset_directory).stdout


@pytest.mark.parametrize("source", LAYOUTS)
def test_parent_root_with_os_metadata_files_gives_the_same_bytes(source, get_built_source):
    built_source = get_built_source(source)
    source_directory = built_source.root
    if source in ("gazegene", "mpiifacegaze", "columbia"):
        source_directory = next(source_directory.iterdir())
    for path in list(copy_directory(source_directory, "parent/data").rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5")
        path.with_name(".DS_Store").write_bytes(b"\0")
    run_cli(f"build {source} --root parent")
    expected_checksums = compute_checksums(built_source.dataset_directory)
    assert compute_checksums(f"landmarkgaze/{source}") == expected_checksums


@pytest.mark.parametrize("source", LAYOUTS)
def test_missing_source_error_names_the_default_root_and_writes_nothing(source, tmp_path):
    assert f"Put it in raw/{source}" in run_cli_expecting_error(f"build {source}")
    assert not list(tmp_path.iterdir())


def test_sources_lists_download_locations_and_licenses():
    stdout = run_cli("sources").stdout
    assert "gaze360.csail.mit.edu" in stdout
    assert re.search(r"\nsynthetic .* CC0 1.0 +yes\n", stdout)
    assert re.search(r"\ngazecapture +1,474 +2,445,504 .* no\n", stdout)
    assert "gaze360.csail.mit.edu" in run_cli_expecting_error("build gaze360")
    assert "gazegene" in run_cli_expecting_error("build gazegen")


def test_eth_xgaze_accepts_its_train_directory_as_the_root(get_built_source):
    built_source = get_built_source("eth-xgaze")
    run_cli("build eth-xgaze --out out --root", built_source.root / "train")
    assert compute_checksums("out") == compute_checksums(built_source.dataset_directory)
