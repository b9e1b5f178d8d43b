"""`--group-by`, named entries, two builds in one comparison, and the exported reports."""

import json
import pickle
import pydoc
from dataclasses import fields
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image
from scipy import stats

import lgdata
from lgdata.errors import LgdataError
from tests.baselines.analysis_fixtures import create_predictions, create_table
from tests.helpers import read_csv, run_cli, run_cli_expecting_error, run_cli_json

INDICES = np.arange(120)
ERRORS_DEG = 1 + INDICES / 10


def evaluate_groups(table, group_by, **options):
    predictions = create_predictions(table, ERRORS_DEG)
    return lgdata.evaluate(predictions, table, group_by=group_by, **options)


def get_counts(result):
    return [(group.name, group.count) for group in result.groups]


def test_angle_column_gets_round_bins_in_degrees():
    result = evaluate_groups(create_table(), "head_yaw")
    assert result.group_by == "head_yaw_deg"
    assert get_counts(result) == [(f"{low} to {low + 15}", 15) for low in range(-60, 60, 15)]
    means = [group.mean for group in result.groups]
    assert means == pytest.approx(ERRORS_DEG.reshape(8, 15).mean(axis=1), abs=1e-3)


def test_explicit_bins_keep_outer_and_null_rows():
    table = create_table(lux=np.where(INDICES < 7, np.nan, INDICES / 100).astype("f4"))
    assert get_counts(evaluate_groups(table, "lux", bins=[0.1, 0.7])) == [
        ("below 0.1", 3),
        ("0.1 to 0.7", 60),
        ("0.7 or more", 50),
        (None, 7),
    ]


def test_outlier_does_not_widen_default_bins():
    table = create_table(lux=np.where(INDICES == 119, 1e9, INDICES / 1000))
    counts = get_counts(evaluate_groups(table, "lux"))
    assert counts[3] == ("0.06 to 0.08", 20)
    assert counts[-1] == ("0.12 or more", 1)


@pytest.mark.parametrize(
    ("group_by", "expected_counts"),
    [
        ("distance", [("2", 60), ("10", 60)]),
        ("head_yaw_deg > 30", [("false", 90), ("true", 30)]),
        ("site name", [("", 30), ("(null)", 30), ("null", 30), (None, 30)]),
    ],
)
def test_few_values_are_groups_in_natural_order(group_by, expected_counts):
    table = create_table(distance=[10, 2] * 60, **{"site name": ["null", None, "", "(null)"] * 30})
    assert get_counts(evaluate_groups(table, group_by)) == expected_counts


def test_group_interval_resamples_subjects_and_needs_three():
    result = evaluate_groups(create_table(), "subject in ('s0', 's1')")
    subject_means = ERRORS_DEG.reshape(20, 6).mean(axis=0)[2:]
    expected = stats.ttest_1samp(subject_means, 0).confidence_interval()
    assert result.groups[0].interval == pytest.approx(tuple(expected), abs=1e-3)
    assert (result.groups[1].subjects, result.groups[1].interval) == (2, None)


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"bins": [0]}, "needs `group_by`"),
        ({"group_by": "head_yaw", "bins": [10, 0]}, "increasing"),
        ({"group_by": "head_yaw", "bins": 5}, "increasing"),
        ({"group_by": "subject", "bins": [0]}, "needs numbers"),
        ({"group_by": "gaze"}, r"gaze\[1\]"),
        ({"group_by": "id"}, "limit is 200"),
        ({"group_by": "pose"}, "no column 'pose'"),
        ({"group_by": ["subject"]}, "must be a string"),
    ],
)
def test_invalid_grouping_is_refused(options, expected_message):
    table = create_table(rows_per_subject=40)
    with pytest.raises(LgdataError, match=expected_message):
        lgdata.evaluate(create_predictions(table, 1), table, **options)


def test_group_differences_are_paired_by_id_across_builds():
    table = create_table()
    other_build = table[30:].reverse()
    entries = {
        "first": create_predictions(table, ERRORS_DEG),
        "second": create_predictions(table, ERRORS_DEG + np.where(INDICES < 60, 1, 3))[30:],
    }
    result = lgdata.compare(
        table, entries, on={"second": other_build}, group_by="head_yaw", bins=[0]
    )
    assert [row.own_rows for row in result.entries] == [120, 90]
    groups = result.differences[0].groups
    assert [(group.name, group.count) for group in groups] == [("below 0", 30), ("0 or more", 60)]
    assert groups[0].interval == pytest.approx((-1, -1), abs=1e-3)
    assert groups[1].interval == pytest.approx((-3, -3), abs=1e-3)
    assert result.rows.select("id", "group").unique().height == 90


def test_builds_of_different_samples_are_not_paired():
    table = create_table()
    entries = {"a": create_predictions(table, 1), "b": create_predictions(table, 2)}
    with pytest.raises(LgdataError, match="share no id"):
        lgdata.compare(table, entries, on={"b": table.with_columns(pl.col("id") + "x")})
    other_labels = table.with_columns(gaze=-table["gaze"].to_numpy())
    with pytest.raises(LgdataError, match="labels differ"):
        lgdata.compare(table, entries, on={"b": other_labels})
    with pytest.raises(LgdataError, match="names 'c'"):
        lgdata.compare(table, entries, on={"c": table})


def test_cli_names_entries_and_keeps_paths_with_equals_sign(synthetic_dataset, refined_dataset):
    run_cli("evaluate pretrained --split test --predictions lr=0.1.csv", synthetic_dataset)
    entries = ["lr=0.1.csv", "w/o eyes=lr=0.1.csv", "k=9=pretrained"]
    result = run_cli_json("compare --on", f"k=9={refined_dataset}", synthetic_dataset, *entries)
    assert [row["entries"] for row in result["entries"]] == [["lr=0.1.csv"], ["w/o eyes"], ["k=9"]]
    assert result["entries"][2]["recipe_mismatch"] is None
    assert "twice" in run_cli_expecting_error("compare", synthetic_dataset, "a=x.csv", "a=y.csv")


def test_exported_reports_keep_user_text_literal():
    text = "=$\\input{x}$ <b>|_"
    table = create_table(site=[text, "lab"] * 60)
    options = {"group_by": "site", "filter": "site != '%&'", "out": "out"}
    entries = {"_a & b": create_predictions(table, 1), text: create_predictions(table, 2)}
    results = {
        "evaluation": lgdata.evaluate(entries[text], table, **options),
        "comparison": lgdata.compare(table, entries, overwrite=True, **options),
    }
    for stem, result in results.items():
        latex = Path(f"out/{stem}.tex").read_text()
        assert "\\input" not in latex
        assert r"where site != '\%\&'" in latex
        assert "<b>" not in Path(f"out/{stem}.md").read_text() + result._repr_html_()
        assert "&lt;b&gt;" in result._repr_html_()
        record = json.loads(Path(f"out/{stem}.json").read_text())
        assert record.keys() == {field.name for field in fields(result)}
        assert Image.open(f"out/{stem}.png").width > 700
    assert Image.open("out/groups.png").width > 700
    assert {row["group"] for row in read_csv("out/rows.csv")} == {f"'{text}", "lab"}


def test_other_bins_do_not_replace_report_without_overwrite():
    table = create_table()
    for _ in range(2):
        evaluate_groups(table, "head_yaw", bins=[0], out="out")
    with pytest.raises(LgdataError, match="overwrite"):
        evaluate_groups(table, "head_yaw", bins=[10], out="out")


def test_result_rows_survive_pickling_and_help_explains_every_field():
    result = pickle.loads(pickle.dumps(evaluate_groups(create_table(), "subject")))
    assert result.rows["error"].to_numpy() == pytest.approx(ERRORS_DEG, abs=1e-3)
    assert result.rows["pitch_error"].to_numpy() == pytest.approx(ERRORS_DEG, abs=1e-3)
    for result_class in (lgdata.Evaluation, lgdata.Comparison):
        help_text = pydoc.plaintext.document(result_class).partition("Attributes:")[2]
        assert all(f"  {field.name}: " in help_text for field in fields(result_class))
