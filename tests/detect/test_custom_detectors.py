"""A user's own detector, a landmarks file and a loader object, through `build`."""

import csv
import json
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

import lgdata
from lgdata.geometry.camera import build_default_camera_matrix, project_points
from lgdata.geometry.directions import axis_angle_to_matrix
from lgdata.geometry.face import CANONICAL_FACE_VERTICES, LANDMARK_INDICES
from lgdata.geometry.partial_mesh import complete_mesh, solve_partial_pose
from lgdata.loaders.folder import Folder
from tests.helpers import (
    PROJECT_DIRECTORY,
    SAMPLE_IMAGE_PATH,
    load_exclusion_reasons,
    load_rows,
    run_cli,
    run_cli_expecting_error,
    stack_column,
)

INDICES = (33, 133, 362, 263, 159, 145, 386, 374, 1, 9, 61, 291)
IMAGE_SIZE_PX = 96
CAMERA_MATRIX = build_default_camera_matrix((IMAGE_SIZE_PX, IMAGE_SIZE_PX))


def project_face(gray_level):
    """Return the points of a face whose yaw is `gray_level` milliradians."""
    rotation = axis_angle_to_matrix(np.array([0, gray_level / 1000, 0]))
    points = CANONICAL_FACE_VERTICES[list(INDICES)] @ rotation.T + (0, 0, 400)
    return project_points(CAMERA_MATRIX, points)


class GrayDetector(lgdata.Detector):
    indices = INDICES

    def __init__(self, offset_px=0):
        self.offset_px = offset_px
        self.handle = threading.Lock()  # Like a native handle, it cannot be pickled.

    def detect(self, image):
        with self.handle:
            gray_level = int(image[0, 0, 0])
            return [(project_face(gray_level) + self.offset_px, 0.5)] if gray_level else []


def write_images(row_count=20):
    Path("lab").mkdir(exist_ok=True)
    lines = ["image,subject,pitch_deg,yaw_deg"]
    for index in range(row_count):
        Image.new("L", (IMAGE_SIZE_PX,) * 2, index % 250).save(f"lab/{index}.png")
        lines.append(f"{index}.png,s{index % 5},{index % 7},{index % 11}")
    Path("lab/labels.csv").write_text("\n".join(lines))


def create_landmarks_table(row_count=20):
    names = [f"{index}_{axis}" for index in INDICES for axis in "xy"]
    values = np.array([project_face(index).ravel() for index in range(1, row_count)])
    ids = pl.Series("id", [f"{index}.png" for index in range(1, row_count)])
    return pl.DataFrame(values, names, orient="row").insert_column(0, ids)


@pytest.fixture
def dataset():
    write_images()
    return lgdata.build("folder", "lab", "out", detector=GrayDetector())


def test_partial_pose_recovers_random_poses():
    generator = np.random.default_rng(0)
    rotations = axis_angle_to_matrix(generator.uniform(-0.6, 0.6, (30, 3)))
    translations = generator.uniform((-99, -99, 300), (99, 99, 2000), (30, 3))
    points = CANONICAL_FACE_VERTICES[list(INDICES)] @ rotations.mT + translations[:, None]
    meshes = [complete_mesh(face, INDICES) for face in project_points(CAMERA_MATRIX, points)]
    pose = solve_partial_pose(np.array(meshes), np.array([CAMERA_MATRIX] * 30), INDICES)
    np.testing.assert_allclose(pose.rotation, rotations, atol=1e-3)
    np.testing.assert_allclose(pose.translation, translations, atol=0.5)


def test_custom_detector_gives_pose_null_points_and_card(dataset):
    rows = load_rows(dataset)
    assert load_exclusion_reasons(dataset) == {"0.png": "no_face"}
    assert abs(rows["19.png"]["head_yaw"]) == pytest.approx(0.019, abs=1e-3)
    is_null = np.isnan(stack_column(rows, "landmarks").astype(float)[:, ::2])
    assert (is_null == ~np.isin(LANDMARK_INDICES, INDICES)).all()
    manifest = lgdata.verify(dataset).manifest
    assert manifest.settings.recipe.detector.indices == tuple(sorted(INDICES))
    assert manifest.models == {}
    card = (dataset / "README.md").read_text()
    assert "custom detector GrayDetector" in card
    assert "MediaPipe Face Mesh" not in card


def test_another_detector_is_refused_for_append_and_further_configs(dataset):
    lgdata.build("folder", "lab", "out", detector=GrayDetector(), append=True)
    for arguments in ({"append": True}, {"recipe": "refined"}, {}):
        for detector in (GrayDetector(1), None):
            with pytest.raises(lgdata.LgdataError, match="with the detector GrayDetector"):
                lgdata.build("folder", "lab", "out", detector=detector, **arguments)


def test_weight_file_counts_by_contents_and_not_by_path():
    write_images()
    keys = []
    for name, content in (("a", "1"), ("b", "1"), ("c", "2")):
        detector = GrayDetector()
        detector.weight_files = [Path(name).resolve()]
        Path(name).write_text(content)
        output_directory = lgdata.build("folder", "lab", f"out-{name}", detector=detector)
        text = (output_directory / "manifest.json").read_text()
        assert str(Path.cwd()) not in text
        keys.append(json.loads(text)["settings"]["recipe"]["detector"]["key"])
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("create_faces", "expected_message"),
    [
        (lambda: 1 / 0, "raised ZeroDivisionError"),
        (lambda: [(np.zeros((3, 2)), 1)], r"gave points of shape \(3, 2\)"),
        (lambda: [project_face(1)], "gave a face that is not a pair"),
        (lambda: [(project_face(1) * np.nan, 1)], "gave a coordinate that is NaN"),
        (lambda: [(project_face(1), np.nan)], "gave the score nan"),
        (lambda: [(project_face(1) / IMAGE_SIZE_PX, 1)], "gave a face of under 4 px"),
    ],
)
def test_invalid_result_names_detector_and_sample(create_faces, expected_message):
    class Faulty(GrayDetector):
        def detect(self, image):
            return create_faces() if image[0, 0, 0] == 7 else super().detect(image)

    write_images()
    with pytest.raises(
        lgdata.LgdataError, match=rf"'7\.png', the detector Faulty {expected_message}"
    ):
        lgdata.build("folder", "lab", "out", detector=Faulty)


@pytest.mark.parametrize(
    ("indices", "recipe", "expected_message"),
    [
        (INDICES[:5], "paper", "too few points"),
        ((*INDICES, 33), "paper", "33 twice"),
        ((*INDICES, 478), "paper", "expected 0 to 477"),
        (INDICES[1:], "refined", r"lacks the mesh indices \[33\]"),
    ],
)
def test_invalid_indices_are_refused(indices, recipe, expected_message):
    write_images()
    detector = GrayDetector()
    detector.indices = indices
    with pytest.raises(lgdata.LgdataError, match=expected_message):
        lgdata.build("folder", "lab", "out", detector=detector, recipe=recipe)


def test_detector_of_a_script_runs_in_workers_and_resumes_after_an_error():
    write_images(420)
    Path("script.py").write_text(
        "import logging, os, threading, lgdata\n"
        "class Own(lgdata.Detector):\n"
        f"    indices = {INDICES}\n"
        "    def __init__(self):\n"
        "        self.handle = threading.Lock()\n"
        "    def detect(self, image):\n"
        "        with self.handle, open('pids', 'a') as file:\n"
        "            print(os.getpid(), file=file)\n"
        "        assert image[0, 0, 0] != 255 or os.path.exists('repaired')\n"
        f"        return [({project_face(1).tolist()}, None)]\n"
        "logging.basicConfig(level='INFO')\n"
        "print(os.getpid())\n"
        "lgdata.build('folder', 'lab', 'out', detector=Own(), workers=2)\n"
    )
    run_cli("samples folder --root lab --out ids.csv")
    last_id = pl.read_csv("ids.csv")["id"][-1]
    Image.new("L", (IMAGE_SIZE_PX,) * 2, 255).save(f"lab/{last_id}")
    failed = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert f"'{last_id}', the detector Own raised AssertionError" in failed.stderr
    assert failed.stdout.strip() not in Path("pids").read_text().split()
    Path("repaired").touch()
    resumed = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert "already done" in resumed.stderr
    assert len(load_rows("out")) == 420


def test_detector_runs_in_slurm_jobs(dataset):
    slurm = lgdata.Slurm(jobs=1, cluster="local")
    points = project_face(1).tolist()

    class Constant(lgdata.Detector):
        indices = INDICES

        def detect(self, image):
            return [(points, 1.0)]

    lgdata.build("folder", "lab", "slurm", detector=Constant, slurm=slurm, workers=1)
    assert len(load_rows("slurm")) == 20


def test_entry_point_is_found_by_name(monkeypatch):
    write_images()
    Path("gray-1.dist-info").mkdir()
    Path("gray-1.dist-info/METADATA").write_text("Name: gray\nVersion: 1\n")
    Path("gray-1.dist-info/entry_points.txt").write_text(
        f"[lgdata.detectors]\ngray = {__name__}:GrayDetector\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    run_cli("build folder --root lab --out out --detector gray")
    run_cli("preview folder --root lab --out sheet.png --detector gray")
    assert "--detector gray" in Path("out/README.md").read_text()
    stderr = run_cli_expecting_error("build folder --root lab --detector grey")
    assert "openvino, mediapipe, gray" in stderr


def test_loader_class_and_instance_give_the_rows_of_the_name(dataset):
    lgdata.build(Folder, "lab", "class", detector=GrayDetector)
    lgdata.build(Folder(Path("lab")), out="instance", detector=GrayDetector)
    assert load_rows("class") == load_rows("instance") == load_rows(dataset)


def test_run_needs_existing_points_and_refuses_images(dataset, caplog):
    with pytest.raises(lgdata.LgdataError, match=r"468.*points"):
        lgdata.train("holistic", dataset, "all-points", epochs=1)
    run = lgdata.train("holistic", dataset, "run", points=INDICES[:10], epochs=1)
    with pytest.raises(lgdata.LgdataError, match="detector GrayDetector"):
        lgdata.predict(SAMPLE_IMAGE_PATH, model="run")
    lgdata.evaluate(run, lgdata.build("folder", "lab", "other", detector=GrayDetector(1)))
    assert "trained on the paper (detector=GrayDetector" in caplog.text


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_landmarks_file_gives_the_rows_of_the_detector(dataset, suffix):
    getattr(create_landmarks_table().reverse(), f"write_{suffix}")(f"points.{suffix}")
    run_cli(f"build folder --root lab --out file --landmarks points.{suffix}")
    expected_rows = load_rows(dataset)
    landmarks = stack_column(load_rows("file"), "landmarks", list(expected_rows))
    expected = stack_column(expected_rows, "landmarks")
    np.testing.assert_allclose(landmarks.astype(float), expected.astype(float), atol=0.01)
    assert load_exclusion_reasons("file") == {"0.png": "no_face"}


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        (lambda table: pl.concat([table, table[2]]), "duplicates, such as '3.png'"),
        (lambda table: table.with_columns(pl.col("id").replace("3.png", "x")), "such as 'x'"),
        (lambda table: table.with_columns(pl.exclude("id") / IMAGE_SIZE_PX), "Expected pixels"),
        (lambda table: table.with_columns(pl.lit(None).alias("9_y")), "9_y of '1.png' is empty"),
        (lambda table: table.drop("9_y"), "lacks the column 9_y"),
    ],
)
def test_invalid_landmarks_file_is_refused(change, expected_message):
    write_images()
    change(create_landmarks_table()).write_csv("points.csv")
    stderr = run_cli_expecting_error("build folder --root lab --out out --landmarks points.csv")
    assert "points.csv" in stderr
    assert expected_message in stderr


def test_named_tool_appends_from_another_landmarks_file():
    command = "build folder --root lab --out out --landmarks points.csv --append"
    for row_count in (20, 30):
        write_images(row_count)
        create_landmarks_table(row_count).write_csv("points.csv")
        run_cli(command, "--detector", "tool")
    assert len(load_rows("out")) == 29
    assert "with the detector tool" in run_cli_expecting_error(command, "--detector", "other")


def test_samples_writes_images_that_are_not_files():
    assert "--images" in run_cli_expecting_error("samples synthetic --limit 2 --out ids.csv")
    run_cli("samples synthetic --limit 2 --out ids.csv --images images")
    with Path("ids.csv").open() as file:
        assert [Image.open(row["image"]).mode for row in csv.DictReader(file)] == ["RGB"] * 2


def test_dlib_example_agrees_with_the_builtin_detector_on_a_photograph():
    pytest.importorskip("dlib")
    from importlib.metadata import distribution

    weights = distribution("face_recognition_models").locate_file(
        "face_recognition_models/models/shape_predictor_68_face_landmarks.dat"
    )
    detector = runpy.run_path(str(PROJECT_DIRECTORY / "docs/dlib_detector.py"))["Dlib68"](weights)
    Path("lab").mkdir()
    Path("lab/a.jpg").write_bytes(SAMPLE_IMAGE_PATH.read_bytes())
    Path("lab/labels.csv").write_text("image,subject,pitch_deg,yaw_deg\na.jpg,s,0,0\n")
    landmarks = []
    for name, argument in (("dlib", detector), ("builtin", None)):
        dataset = lgdata.build("folder", "lab", name, recipe="refined", detector=argument)
        landmarks.append(stack_column(load_rows(dataset), "landmarks").reshape(20, 2))
    # An iris is 38 px wide in the normalized image.
    assert np.linalg.norm(landmarks[0] - landmarks[1], axis=1).mean() < 19
