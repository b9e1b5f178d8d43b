"""`--keep-columns`: further columns of a `labels.csv` in the tables."""

import csv
import re
from pathlib import Path

import pytest

from lgdata.annotations.labels_csv import read_labels
from lgdata.errors import LgdataError
from tests.helpers import copy_directory, load_rows, read_csv, run_cli, run_cli_expecting_error

BUILD_COMMAND = "build folder --root lab --out dataset --workers 1"


def read_kept_column(fields, keep_columns="value", separator=","):
    """Return the type and the values of a column that has `fields`."""
    names = [f"{index}.png" for index in range(len(fields))]
    with Path("labels.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(["image", "target", "Value"])
        writer.writerows([name, "camera", field] for name, field in zip(names, fields, strict=True))
    kept_columns = read_labels(Path("labels.csv"), keep_columns=keep_columns).kept_columns
    return kept_columns.types["value"], kept_columns.get_values(names)["value"]


def write_label_columns(rows):
    with Path("lab/labels.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture
def label_rows(get_built_source):
    """Write `lab` with four further columns, and return its labels. The first has no gaze."""
    root = copy_directory(get_built_source("folder").root, "lab")
    rows = read_csv(root / "labels.csv")
    for index, row in enumerate(rows):
        row |= {"Wears Glasses": ["yes", "no", ""][index % 3], "trial": index}
        row |= {"code": f"{index:03}", "note": "a | b <script>`x`\n# é"}
    rows[0]["gaze_x"] = ""
    write_label_columns(rows)
    return rows


@pytest.mark.parametrize(
    ("fields", "expected_type", "expected_values"),
    [
        (["TRUE", "false", "", "Yes"], "bool", [True, False, None, True]),
        (["0", " 1 ", "\u22123", "NA"], "int64", [0, 1, -3, None]),
        (["1", "2.5", "-1e-05", "nan"], "float64", [1, 2.5, -1e-5, None]),
        (["1,5", "2,125"], "float64", [1.5, 2.125]),
        (["007", "12", ""], "string", ["007", "12", None]),
        (["+4917012", "1"], "string", ["+4917012", "1"]),
        (["12345678901234567890", "1"], "string", ["12345678901234567890", "1"]),
        (["12e3", "1"], "string", ["12e3", "1"]),
        (["none", "NA", 'said "hi"', "a\nb"], "string", ["none", "NA", 'said "hi"', "a\nb"]),
        (["", ""], "string", [None, None]),
    ],
)
def test_type_is_inferred_from_all_values(fields, expected_type, expected_values):
    assert read_kept_column(fields) == (expected_type, expected_values)


@pytest.mark.parametrize(
    ("type_name", "fields", "expected_type", "expected_values"),
    [
        ("boolean", ["1", "0.0", "Y", ""], "bool", [True, False, True, None]),
        ("integer", ["007", "3.0", "+1"], "int64", [7, 3, 1]),
        ("float", ["1", "1,024"], "float64", [1, 1.024]),
        ("float", [""], "float64", [None]),
        ("text", ["1.10"], "string", ["1.10"]),
    ],
)
def test_requested_type_replaces_the_inferred_one(
    type_name, fields, expected_type, expected_values
):
    assert read_kept_column(fields, f" VALUE:{type_name},") == (expected_type, expected_values)


@pytest.mark.parametrize(
    ("fields", "keep_columns", "separator", "message"),
    [
        (["3", "1,024"], "value", ",", "line 3: value is 1,024. Write it with no thousands"),
        (["3", "1.024"], "value", ";", "line 3: value is 1.024. Write it with no thousands"),
        (
            ["3", "3.5"],
            "value:integer",
            ",",
            "line 3: value is '3.5', which is not a valid integer",
        ),
        (["3"], "value:number", ",", "The types are: boolean, integer, float, text"),
        (["3"], "value,Value", ",", "names the column value twice"),
    ],
)
def test_ambiguous_or_invalid_column_is_refused(fields, keep_columns, separator, message):
    with pytest.raises(LgdataError, match=message):
        read_kept_column(fields, keep_columns, separator)


def test_column_that_gives_the_label_can_also_be_kept():
    Path("labels.csv").write_text("video,time,pitch_deg,yaw_deg\nb.mp4,1.5,10,20\na.mp4,2,0,-5")
    labels = read_labels(Path("labels.csv"), keep_columns="yaw_deg,time,video")
    assert list(labels.rows) == list(read_labels(Path("labels.csv")).rows)
    assert labels.kept_columns.get_values([label.id for label in labels.rows]) == {
        "yaw_deg": [-5, 20],
        "time": [2.0, 1.5],
        "video": ["a.mp4", "b.mp4"],
    }


def test_columns_are_kept_only_on_request_and_without_extracting_again(label_rows):
    assert "not used: wears_glasses, trial, code, note" in run_cli(BUILD_COMMAND).stderr
    plain_rows = load_rows("dataset") | load_rows("dataset", "excluded")
    assert not any("trial" in row for row in plain_rows.values())
    stderr = run_cli(BUILD_COMMAND, "--keep-columns", "wearsGlasses,trial,code,note").stderr
    assert f"{len(label_rows)} samples were already done" in stderr
    assert "not used" not in stderr
    assert label_rows[0]["image"] in load_rows("dataset", "excluded")
    rows = load_rows("dataset") | load_rows("dataset", "excluded")
    for label in label_rows:
        assert rows[label["image"]] == plain_rows[label["image"]] | {
            "wears_glasses": {"yes": True, "no": False, "": None}[label["Wears Glasses"]],
            **{name: label[name] for name in ("trial", "code", "note")},
        }
    card = Path("dataset/README.md").read_text(encoding="utf-8")
    card_without_code_blocks = re.sub(r"(?ms)^```.*?^```$", "", card)
    assert "wears_glasses" in card_without_code_blocks
    assert "<script>" not in card_without_code_blocks
    run_cli("verify dataset")


def test_absent_or_reserved_name_is_refused_before_extraction(label_rows):
    stderr = run_cli_expecting_error(f"{BUILD_COMMAND} --keep-columns age")
    assert "has no column 'age', which --keep-columns names" in stderr
    assert "wears_glasses, trial, code, note" in stderr
    write_label_columns([row | {"Head Yaw": 1} for row in label_rows])
    stderr = run_cli_expecting_error(f"{BUILD_COMMAND} --keep-columns head_yaw")
    assert "head_yaw" in stderr
    assert "already a column" in stderr
    assert not Path("dataset").exists()


def test_source_without_further_columns_is_refused():
    stderr = run_cli_expecting_error("build synthetic --limit 3 --out dataset --keep-columns a")
    assert "has no option 'keep_columns'" in stderr
