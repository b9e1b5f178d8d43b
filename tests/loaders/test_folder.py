"""The `folder` source: a user's own images and `labels.csv`."""

import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from lgdata.annotations.label_table import Label
from lgdata.annotations.labels_csv import read_labels
from lgdata.geometry.directions import angles_to_vectors, angular_error
from lgdata.testing import drawn_people, write_source
from tests.helpers import (
    compute_mean_landmark_distance,
    copy_directory,
    load_exclusion_reasons,
    load_rows,
    read_csv,
    run_cli,
    run_cli_expecting_error,
    run_cli_json,
    spawn_cli,
    stack_column,
)

CLEAN_CSV = (
    "image,subject,gaze_x,gaze_y,gaze_z\na/1.jpg,007,0.1,-0.25,-0.9\na/é 2.jpg,007,0,0.5,-1\n"
)
CSV_VARIANTS = {
    "decimal commas": re.sub(r"(\d)\.(\d)", r"\1,\2", CLEAN_CSV.replace(",", ";")),
    "quoted decimal commas": re.sub(r"(-?\d)\.(\d+)", r'"\1,\2"', CLEAN_CSV),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN_CSV.replace("\n", "\r\n"),
    "case and spaces": CLEAN_CSV.replace("image", " Image")
    .replace("gaze_", "Gaze ")
    .replace(",", " , "),
    "empty rows": "\n" + CLEAN_CSV.replace("\n", "\n\n,,,,\n  \n"),
    "a title": 'Pilot study, "image" labels of May\nsep=,\n\n' + CLEAN_CSV,
    "windows paths": CLEAN_CSV.replace("a/", ".\\a\\"),
    "more columns": CLEAN_CSV.replace("\n", ",notes,,\n"),
    "two files joined": CLEAN_CSV.replace("a/é", CLEAN_CSV.partition("\n")[0] + "\na/é"),
    "no last line break": CLEAN_CSV.strip(),
}


def write_labels(text):
    Path("labels.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return Path("labels.csv")


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_parses_like_the_clean_file(variant):
    assert list(read_labels(write_labels(CSV_VARIANTS[variant])).rows) == [
        Label("a/1.jpg", "007", None, [0.1, -0.25, -0.9], None),
        Label("a/é 2.jpg", "007", None, [0, 0.5, -1], None),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "image,pitch_deg,yaw_deg\na,10,-20",
        "image;Yaw (°);Pitch (°)\na;-20;10",
        "image,gaze_pitch_rad,yaw radians\na,0.174533,-0.349066",
    ],
)
def test_angle_unit_is_read_from_the_column_name(text):
    assert read_labels(write_labels(text)).rows[0].gaze == pytest.approx(
        angles_to_vectors(np.radians([10, -20])), abs=1e-6
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\nimage,pitch,yaw\na,1,2", "line 2: pitch has no unit"),
        ("image,pitch_rad,yaw_rad\na,0,0\nb,12,3", "line 3: pitch_rad is 12, out of range"),
        (CLEAN_CSV + "\n \na\\1.jpg,007,0,0,-1", "line 6: a/1.jpg is already on line 2"),
        (CLEAN_CSV + "a/../../x.jpg,1,0,0,-1", "line 4: a/../../x.jpg is outside"),
        (CLEAN_CSV + "C:\\x.jpg,1,0,0,-1", "line 4: C:\\x.jpg is outside"),
        (CLEAN_CSV + "/x.jpg,1,0,0,-1", "line 4: /x.jpg is outside"),
        (CLEAN_CSV + "x.jpg,7,0,0,-1", "line 4: the subject '7' may be the same as '007'"),
        (CLEAN_CSV + "x.jpg,007.,0,0,-1", "line 4: the subject '007.' may be the same as '007'"),
        (CLEAN_CSV + "x.jpg,1,left,0,-1", "line 4: gaze_x is 'left'"),
        (CLEAN_CSV + "x.jpg,1,0,1,0,2,-1", "line 4: expected 5 fields, found 7"),
        (CLEAN_CSV + ",1,0,0,-1", "line 4: the image field is empty"),
        ("image,split,gaze_x,gaze_y,gaze_z\na,holdout,0,0,-1", "line 2: the split is 'holdout'"),
        (
            'image,gaze_x,gaze_y,gaze_z,fx,fy,cx,cy\na,0,0,-1,900,900,"1,024",500',
            "line 2: give all of fx",
        ),
        ("image,gaze_x,gaze_y,gaze_z,fx\na,0,0,-1,900", "line 1: the header lacks fy, cx, cy"),
        ("image,gaze_x,gaze_y,gaze_z\n", "no rows"),
        ("a,x,y\n", "no header with the column 'image'"),
        (CLEAN_CSV + "x.jpg,1,0", "line 4: "),
        (
            "image,person,participant,gaze_x,gaze_y,gaze_z\na,1,2,0,0,-1",
            "could each be the subject",
        ),
        ("image,subject,focal_mm,gaze_x,gaze_y,gaze_z\na,1,4,0,0,-1", "focal_mm is not understood"),
        ("image,subject,pitch_deg,yaw_deg\na,1,0.1,0.3\nb,1,-0.2,0.4", "they look like radians"),
        (CLEAN_CSV.encode("cp1252"), "not UTF-8"),
    ],
)
def test_invalid_labels_error_names_the_file_line_and_cause(text, message):
    write_labels(text)
    stderr = run_cli_expecting_error("build folder --root .")
    assert "labels.csv: " in stderr
    assert message in stderr


def test_split_by_subject_is_independent_of_row_order_and_has_no_leakage(get_built_source):
    root = copy_directory(get_built_source("folder").root)
    image_paths = sorted(path.relative_to(root) for path in root.glob("*/*.jpg"))
    lines = [f"{path},s{index // 2},0,0,-1" for index, path in enumerate(image_paths)]
    splits = []
    for output_directory, ordered_lines in (("a", lines), ("b", lines[::-1])):
        (root / "labels.csv").write_text(
            "\n".join(["image,subject,gaze_x,gaze_y,gaze_z", *ordered_lines])
        )
        run_cli(f"build folder --root copy --out {output_directory}")
        assert "Warning" not in run_cli("verify", output_directory).stdout
        splits.append(
            {row["subject"]: row["split"] for row in load_rows(output_directory).values()}
        )
    assert splits[0] == splits[1]
    assert sorted(splits[0].values()) == ["test", *["train"] * 6, "validation"]


def test_tight_crop_and_small_face_are_detected_by_default(synthetic_subjects):
    face = synthetic_subjects[0][0]
    x, y = (face.eyes * 288).astype(int)
    wide_image = np.full((1080, 1920, 3), 140, np.uint8)
    wide_image[700:900, 1500:1700] = cv2.resize(face.pixels, (200, 200))
    images = [
        face.pixels[y - 50 : y + 90, x - 70 : x + 70],
        wide_image,
        np.hstack([face.pixels, synthetic_subjects[1][0].pixels]),
    ]
    write_source("folder", "raw", [[replace(face, pixels=image) for image in images]])
    labels_path = Path("raw/labels.csv")
    # Remove the intrinsics, which do not fit these images.
    labels_path.write_text(re.sub(r"(,[^,\n]*){4}$", "", labels_path.read_text(), flags=re.M))
    run_cli("build folder --root raw --name my-lab")
    assert len(load_rows("landmarkgaze/my-lab")) == 2
    assert load_exclusion_reasons("landmarkgaze/my-lab") == {"person0/0002.jpg": "several_faces"}


@pytest.fixture(scope="module")
def subjects_for_label_checks():
    return drawn_people(14)


@pytest.mark.parametrize(
    ("transform_gaze", "expected_error"),
    [
        (lambda gaze: gaze, None),
        (lambda gaze: gaze * (-1, 1, 1), "x axis (yaw) looks flipped"),
        (lambda gaze: gaze * (1, -1, 1), "y axis (pitch) looks flipped"),
        (lambda gaze: gaze * (1, 1, -1), "z axis looks flipped"),
        (lambda gaze: gaze[[1, 0, 2]], "look swapped"),
    ],
)
def test_flipped_or_swapped_labels_are_reported_by_axis(
    subjects_for_label_checks, transform_gaze, expected_error
):
    write_source(
        "folder",
        "raw",
        [
            [replace(face, gaze=transform_gaze(face.gaze)) for face in faces]
            for faces in subjects_for_label_checks
        ],
    )
    command = "build folder --root raw --out out"
    if expected_error:
        assert expected_error in run_cli_expecting_error(command)
        assert not Path("out").exists()
        command += " --trust-labels"
    stderr = run_cli(command).stderr
    assert ("42 samples were already done" in stderr) == bool(expected_error)
    warnings = run_cli_json("stats out")["warnings"]
    assert len(warnings) == (1 if expected_error else 0)
    assert all(expected_error in warning for warning in warnings)


def copy_with_edited_labels(get_built_source, edit_row):
    """Copy the `folder` source to ./copy, with `edit_row` applied to each row of its labels."""
    labels_path = copy_directory(get_built_source("folder").root) / "labels.csv"
    rows = [edit_row(row) for row in read_csv(labels_path)]
    lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
    labels_path.write_text("\n".join(lines))


def select_columns(row, *names):
    return {name: row[name] for name in names}


IMAGE_AND_GAZE_COLUMNS = "image", "gaze_x", "gaze_y", "gaze_z"


@pytest.mark.parametrize("subject_column", ["subject_id", "Participant"])
def test_column_aliases_are_parsed_and_unused_columns_are_reported(
    get_built_source, subject_column
):
    extra_columns = {"focal_length": 600, "room": "B"}
    copy_with_edited_labels(
        get_built_source,
        lambda row: (
            select_columns(row, *IMAGE_AND_GAZE_COLUMNS)
            | {subject_column: row["subject"], "set": row["split"]}
            | extra_columns
        ),
    )
    stderr = run_cli("build folder --root copy --out out").stderr
    assert "these columns are not used: room" in stderr
    reference_table = load_rows(get_built_source("folder").dataset_directory)
    table = load_rows("out")
    assert table
    for row_id, row in table.items():
        reference_row = reference_table[row_id]
        assert (row["subject"], row["split"]) == (reference_row["subject"], reference_row["split"])
        assert row["face_center"][2] > 1.7 * reference_row["face_center"][2]


def test_missing_subject_column_requires_subject_column_or_independent(get_built_source):
    copy_with_edited_labels(
        get_built_source,
        lambda row: select_columns(row, *IMAGE_AND_GAZE_COLUMNS) | {"who": row["subject"]},
    )
    stderr = run_cli_expecting_error("build folder --root copy")
    assert all(text in stderr for text in ("--subject-column", "--independent", "are: who"))
    run_cli("build folder --root copy --out named --subject-column who")
    assert len({(row["subject"], row["split"]) for row in load_rows("named").values()}) == 3
    run_cli("build folder --root copy --out independent --independent")
    assert {row["subject"] for row in load_rows("independent").values()} == {"unknown"}


def test_short_row_exits_with_status_1_and_never_aborts():
    write_labels(CLEAN_CSV + "x.jpg,1,0\n")
    processes = [spawn_cli("build folder --root .") for _ in range(4)]
    assert [process.wait() for process in processes] == [1] * 4


def load_camera_frame_gaze(dataset_directory):
    """Return the row ids of `dataset_directory`, and their (n, 3) gaze in the real camera."""
    table = load_rows(dataset_directory)
    rotations = stack_column(table, "rotation").reshape(-1, 3, 3)
    return list(table), np.einsum("nji,nj->ni", rotations, stack_column(table, "gaze"))


def test_3d_screen_and_camera_targets_give_the_ground_truth_gaze(get_built_source):
    ground_truth = get_built_source("folder").ground_truth

    def add_target_columns(row):
        face = ground_truth[row["image"]]
        x, y, _ = face.between_eyes - face.gaze * face.between_eyes[2] / face.gaze[2]
        # 4 pixels per millimeter, with the camera 10 mm above the center of the top edge.
        screen = {"screen_x": 4 * (250 - x), "screen_y": 4 * (y - 10)}
        return (
            select_columns(row, "image", "subject")
            | {"target_x": x, "target_y": y, "target_z": 0}
            | screen
        )

    copy_with_edited_labels(get_built_source, add_target_columns)
    run_cli("build folder --root copy --out points")
    screen_options = "--option screen_pixels=2000x1200 --option screen_mm=500x300"
    assert "camera_at=" in run_cli_expecting_error(
        f"build folder --root copy --out screen {screen_options}"
    )
    run_cli(f"build folder --root copy --out screen {screen_options} --option camera_at=250,-10")
    row_ids, gaze_from_targets = load_camera_frame_gaze("points")
    assert angular_error(gaze_from_targets, load_camera_frame_gaze("screen")[1]).max() < 0.01
    assert (
        angular_error(gaze_from_targets, [ground_truth[row_id].gaze for row_id in row_ids]).mean()
        < 2
    )

    Path("copy/labels.csv").write_text(
        "image,subject,target\n" + "".join(f"{row_id},a,Camera\n" for row_id in row_ids)
    )
    run_cli("build folder --root copy --out camera")
    row_ids, gaze = load_camera_frame_gaze("camera")
    assert angular_error(gaze, [-ground_truth[row_id].between_eyes for row_id in row_ids]).max() < 1


def test_exif_orientation_is_applied_before_detection(get_built_source):
    source = get_built_source("folder")
    root = copy_directory(source.root)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90 degrees clockwise to display.
    image_paths = list(root.glob("*/*.jpg"))
    assert len(image_paths) == len(source.ground_truth)
    for path in image_paths:
        Image.open(path).rotate(90).save(path, exif=exif, quality=98)
    run_cli("build folder --root copy --out out")
    expected_table = load_rows(source.dataset_directory)
    assert compute_mean_landmark_distance(load_rows("out"), expected_table) < 1
