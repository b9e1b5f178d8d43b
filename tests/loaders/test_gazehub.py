"""GazeHub's six datasets, each in the layout that its own script writes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lgdata
from lgdata.geometry.directions import (
    angles_to_vectors,
    angular_error,
    compute_look_at_rotation,
    get_forward_vector,
)
from lgdata.testing import check_loader, write_source
from lgdata.testing.gazehub_layout import RT_GENE_IMAGE_DIRECTORY
from tests.helpers import (
    compute_checksums,
    copy_directory,
    load_rows,
    run_cli,
    run_cli_expecting_error,
    stack_column,
)

SUBJECTS_BY_SPLIT = {
    "mpiifacegaze": ["p00", "p11", "p13"],
    "eyediap": ["p1", "p11", "p15"],
    "gaze360": ["rec_000", "rec_001", "rec_002"],
    "eth-xgaze": ["subject0003", "subject0016", "subject0006"],
    "rt-gene": ["s001", "s014", "s003"],
}


def get_directions(table, prefix):
    angles = np.column_stack(
        [stack_column(table, f"{prefix}_pitch"), stack_column(table, f"{prefix}_yaw")]
    )
    return angles_to_vectors(angles.astype(float))  # Null becomes NaN.


def get_split_by_subject(table):
    pairs = {(row["subject"].partition("/")[0], row["split"]) for row in table.values()}
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


def read_source_info(dataset_directory):
    return json.loads(Path(dataset_directory, "manifest.json").read_text())["source"]


def edit_label_files(root, edit_fields):
    for path in Path(root, "Label").iterdir():
        lines = [line.split() for line in path.read_text().splitlines()]
        path.write_text("\r\n\r\n".join(" ".join(edit_fields(fields)) for fields in lines))


@pytest.fixture
def mpii_root(get_built_source):
    return copy_directory(get_built_source("gazehub").root, "raw")


@pytest.mark.parametrize("dataset", SUBJECTS_BY_SPLIT)
def test_built_gaze_head_and_splits_match_ground_truth(synthetic_subjects, dataset):
    ground_truth = write_source("gazehub", "raw", synthetic_subjects, dataset=dataset)
    options = {"image_directory": f"raw/{RT_GENE_IMAGE_DIRECTORY}"} if dataset == "rt-gene" else {}
    samples = check_loader("gazehub", "raw", **options)
    assert {sample.id for sample in samples} == ground_truth.keys()

    run_cli(
        "build gazehub --root raw --out out",
        *(f"--option={name}={value}" for name, value in options.items()),
    )
    table = load_rows("out")
    faces = [ground_truth[row_id] for row_id in table]
    assert len(table) >= len(ground_truth) - 2
    expected_splits = zip(SUBJECTS_BY_SPLIT[dataset], ["train", "validation", "test"], strict=True)
    assert get_split_by_subject(table) == dict(expected_splits)
    assert read_source_info("out")["people_of"] == dataset
    assert read_source_info("out")["subject_group_separator"] == {"gaze360": "/"}.get(dataset, "")

    # A crop's labels are relative to the ray to the face, and its roll is estimated.
    is_crop = dataset in ("gaze360", "rt-gene")
    gaze_errors = angular_error(
        stack_column(table, "gaze"), [face.normalising @ face.gaze for face in faces]
    )
    assert gaze_errors.mean() < (1 if is_crop else 0.01)
    expected_heads = [
        (compute_look_at_rotation(face.position) if is_crop else face.normalising)
        @ get_forward_vector(face.rotation)
        for face in faces
    ]
    head_errors = angular_error(get_directions(table, "source_head"), expected_heads)
    has_no_head_label = [
        dataset == "gaze360" or (dataset == "mpiifacegaze" and row_id.endswith(("2.jpg", "4.jpg")))
        for row_id in table
    ]
    assert np.isnan(head_errors).tolist() == has_no_head_label
    assert (head_errors[~np.isnan(head_errors)] < 0.01).all()


def test_eth_xgaze_rows_have_the_label_files_camera_frame_and_rotation(synthetic_subjects):
    ground_truth = write_source("gazehub", "raw", synthetic_subjects, dataset="eth-xgaze")
    edit_label_files("raw", lambda fields: ["600" if field == "0" else field for field in fields])
    run_cli("build gazehub --root raw --out out")
    table = load_rows("out")
    row = table["train/subject0016/8.jpg"]
    assert (row["camera"], row["frame"]) == (3, 600)
    expected_rotations = np.array([ground_truth[row_id].normalising for row_id in table])
    assert stack_column(table, "rotation").reshape(-1, 3, 3) == pytest.approx(
        expected_rotations, abs=1e-6
    )
    assert all(sample.dim for sample in check_loader("gazehub", "raw"))


def test_rt_gene_without_image_directory_names_the_option(synthetic_subjects):
    write_source("gazehub", "raw", synthetic_subjects, dataset="rt-gene")
    assert "image_directory=DIRECTORY" in run_cli_expecting_error("build gazehub --root raw")


@pytest.mark.parametrize("option", ["", "--option dataset=gazecapture"])
def test_gazecapture_is_refused_with_a_pointer_to_its_own_source(synthetic_subjects, option):
    write_source("gazehub", "raw", synthetic_subjects, dataset="gazecapture")
    assert "with the source gazecapture" in run_cli_expecting_error(
        f"build gazehub --root raw {option}"
    )


def test_gazecapture_is_not_a_choice_of_the_dataset_option(mpii_root):
    stderr = run_cli_expecting_error("build gazehub --root raw --option dataset=other")
    assert "rt-gene" in stderr
    assert "gazecapture" not in stderr


def rename_subjects(root, label_stems):
    """Rename the subjects to anna, ben and carl, and their label files to `label_stems`."""
    names = zip(["p00", "p11", "p13"], ["anna", "ben", "carl"], label_stems, strict=True)
    for old_name, new_name, stem in names:
        (root / "Image" / old_name).rename(root / "Image" / new_name)
        label_path = (root / f"Label/{old_name}.label").rename(root / f"Label/{stem}.label")
        label_path.write_text(label_path.read_text().replace(f"{old_name}/", f"{new_name}\\"))


def test_label_file_names_decide_the_splits(mpii_root):
    rename_subjects(mpii_root, ["test", "train", "val"])
    run_cli("build gazehub --root raw --out out")
    expected = {"anna": "test", "ben": "train", "carl": "validation"}
    assert get_split_by_subject(load_rows("out")) == expected
    assert not read_source_info("out")["people_of"]


def test_own_subjects_under_a_known_header_fill_all_splits(mpii_root):
    rename_subjects(mpii_root, ["anna", "ben", "carl"])
    run_cli("build gazehub --root raw --out out")
    assert sorted(get_split_by_subject(load_rows("out")).values()) == [
        "test",
        "train",
        "validation",
    ]


def test_label_files_may_divide_one_subject_between_splits(mpii_root):
    rename_subjects(mpii_root, ["train", "val", "test"])
    header, moved_line, *lines = Path("raw/Label/train.label").read_text().splitlines(True)
    Path("raw/Label/train.label").write_text("".join([header, *lines]))
    with Path("raw/Label/test.label").open("a") as file:
        file.write(moved_line)
    run_cli("build gazehub --root raw --out out")
    table = load_rows("out")
    assert [table[f"anna/face/{number}.jpg"]["split"] for number in (1, 2)] == ["test", "train"]
    assert read_source_info("out")["user_splits"]


def test_image_listed_in_two_splits_falls_back_to_splits_by_subject(mpii_root):
    rename_subjects(mpii_root, ["train", "val", "test"])
    with Path("raw/Label/train.label").open("a") as file:
        file.write(Path("raw/Label/test.label").read_text())
    assert "several splits" in run_cli("build gazehub --root raw --out out").stderr
    assert sorted(get_split_by_subject(load_rows("out")).values()) == [
        "test",
        "train",
        "validation",
    ]


def test_gaze360_without_named_splits_keeps_each_recording_in_one_split(synthetic_subjects):
    write_source("gazehub", "raw", synthetic_subjects, dataset="gaze360")
    for index, stem in enumerate(["train", "val", "test"]):
        Path(f"raw/Label/{stem}.label").rename(f"raw/Label/part{index}.label")
    run_cli("build gazehub --root raw --out out")
    assert sorted(get_split_by_subject(load_rows("out")).values()) == [
        "test",
        "train",
        "validation",
    ]


def test_header_with_normalization_columns_is_not_read_as_a_cropped_dataset(
    mpii_root, get_built_source
):
    edit_label_files(mpii_root, lambda fields: [*fields[:4], *fields[5:]])  # Drops WhichEye.
    run_cli("build gazehub --root raw --out out")
    table = load_rows("out")
    expected = stack_column(
        load_rows(get_built_source("gazehub").dataset_directory), "landmarks", list(table)
    )
    assert np.array_equal(stack_column(table, "landmarks"), expected)


def test_added_columns_empty_lines_and_suffix_case_give_the_same_bytes(mpii_root, get_built_source):
    edit_label_files(mpii_root, lambda fields: [*fields[:5], "Glasses", *fields[5:], "extra"])
    Path("raw/Label/p11.label").rename("raw/Label/p11.LABEL")
    run_cli("build gazehub --root raw --out out")
    assert compute_checksums("out") == compute_checksums(
        get_built_source("gazehub").dataset_directory
    )


def test_angles_under_an_unknown_header_require_the_angles_option(mpii_root, get_built_source):
    edit_label_files(mpii_root, lambda fields: [fields[0], fields[7], fields[10]])
    assert "angles=yaw,pitch or angles=pitch,yaw" in run_cli_expecting_error(
        "build gazehub --root raw"
    )
    run_cli("build gazehub --root raw --out out --option angles=yaw,pitch")
    table = load_rows("out")
    expected = stack_column(
        load_rows(get_built_source("gazehub").dataset_directory), "gaze", list(table)
    )
    assert angular_error(stack_column(table, "gaze"), expected).max() < 0.01


@pytest.mark.parametrize(
    ("edit_fields", "cause"),
    [
        (
            lambda fields: fields if fields[0] == "Face" else [*fields[:7], "0.7,0.7", *fields[8:]],
            "angles disagree",
        ),
        (lambda fields: fields[1:], "images of eyes only"),
        (
            lambda fields: fields if fields[0] == "Face" else ["../x.jpg", *fields[1:]],
            "not a path inside",
        ),
        (lambda fields: fields if fields[0] == "Face" else fields[:6], "6 fields under 12 columns"),
    ],
)
def test_invalid_label_file_error_names_the_file_and_cause(mpii_root, edit_fields, cause):
    edit_label_files(mpii_root, edit_fields)
    stderr = run_cli_expecting_error("build gazehub --root raw")
    assert "p00.label: " in stderr
    assert cause in stderr


def test_license_is_unknown_without_the_dataset_option(get_built_source):
    source = get_built_source("gazehub")
    assert "(unknown)" in run_cli_expecting_error("push --public", source.dataset_directory)
    run_cli("build gazehub --out out --option dataset=mpiifacegaze --root", source.root)
    assert "license: cc-by-nc-sa-4.0" in Path("out/README.md").read_text()


@pytest.mark.parametrize("dataset", ["gaze360", "eth-xgaze", "mpiifacegaze"])
def test_appending_image_directories_gives_the_files_of_a_whole_build(synthetic_subjects, dataset):
    write_source("gazehub", "whole-raw", synthetic_subjects, dataset=dataset)
    lgdata.build("gazehub", "whole-raw", "whole")
    image_paths = Path("whole-raw/Image").rglob("*.jpg")
    directories = {path.parent.relative_to("whole-raw") for path in image_paths}
    directories -= {Path("Image/unused/Face"), Path("Image/test/subject0001")}  # Unlabeled.
    assert len(directories) == 3
    for directory in sorted(directories, key=lambda path: ("train" not in path.parts, path)):
        shutil.rmtree("raw", ignore_errors=True)
        copy_directory("whole-raw/Label", "raw/Label")
        copy_directory("whole-raw" / directory, "raw" / directory)
        lgdata.build("gazehub", "raw", "out", append=True)
    assert compute_checksums("out") == compute_checksums("whole")


def test_few_present_images_of_a_long_label_file_are_found(mpii_root):
    label_path = min((mpii_root / "Label").iterdir())
    header, *lines = label_path.read_text().splitlines()
    fields = lines[0].partition(" ")[2]
    absent_lines = [f"p00/face/absent{index}.jpg {fields}" for index in range(2_047)]
    label_path.write_text("\n".join([header, *absent_lines[:9], *lines, *absent_lines[9:]]))
    lgdata.build("gazehub", mpii_root, "out", append=True)
    assert sum(row["subject"] == "p00" for row in load_rows("out").values()) == len(lines)
