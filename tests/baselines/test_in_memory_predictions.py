"""Predictions in a table or an array score as a file does, and are never misaligned."""

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lgdata
from lgdata.errors import LgdataError
from lgdata.geometry.directions import vectors_to_angles
from lgdata.reporting.tables import ResultTable, format_html_document
from tests.baselines.fixtures import write_predictions


@pytest.fixture(scope="module")
def splits(refined_dataset):
    return datasets.load_dataset(str(refined_dataset))


@pytest.fixture(scope="module")
def ids(splits):
    return list(splits["test"]["id"])


@pytest.fixture(scope="module")
def gaze(splits):
    labels = np.array(splits["test"]["gaze"])
    return labels + np.random.default_rng(0).normal(0, 0.05, labels.shape)


def create_angle_table(ids, gaze):
    angles = np.degrees(vectors_to_angles(gaze / np.linalg.norm(gaze, axis=1, keepdims=True)))
    return pd.DataFrame(angles, pd.Index(ids, name="id"), ["pitch_deg", "yaw_deg"])[::-1]


def create_polars_table(ids, gaze):
    return pl.DataFrame(gaze, ["gaze_x", "gaze_y", "gaze_z"]).with_columns(id=pl.Series(ids))[::-1]


CONVERSIONS = {
    "array": lambda ids, gaze: gaze,
    "lists": lambda ids, gaze: gaze.tolist(),
    "dict": lambda ids, gaze: {"id": ids, "gaze": gaze},
    "Arrow": lambda ids, gaze: pa.table({"id": ids, "gaze": gaze.tolist()}),
    "Dataset": lambda ids, gaze: datasets.Dataset.from_dict({"id": ids, "gaze": gaze}).shuffle(0),
    "pandas": create_angle_table,
    "Polars": create_polars_table,
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_predictions_score_as_a_file(convert, ids, gaze, splits, refined_dataset):
    path = write_predictions("predictions.csv", dict(zip(ids, gaze, strict=True)))
    expected = lgdata.evaluate(path, refined_dataset)
    for dataset in (refined_dataset, splits, splits["test"].to_pandas()):
        result = lgdata.evaluate(convert(ids, gaze), dataset)
        assert (result.mean, *result.interval) == pytest.approx((expected.mean, *expected.interval))


def test_array_of_ambiguous_length_needs_its_split(splits, gaze):
    tables = {name: rows.take(20) for name, rows in splits.items()}
    with pytest.raises(LgdataError, match="as have these splits"):
        lgdata.evaluate(gaze[:20], tables)
    assert lgdata.evaluate(np.array(tables["train"]["gaze"]), tables, "train").mean < 0.05


def test_array_follows_the_rows_of_a_table_with_a_split_column(splits):
    table = pd.concat([rows.to_pandas().assign(split=name) for name, rows in splits.items()])
    table = table.sample(frac=1, random_state=0)
    for rows in (table, table[table["split"] == "test"]):
        result = lgdata.evaluate(np.stack(rows["gaze"].tolist()), table)
        assert result.count == len(splits["test"])
        assert result.mean < 0.05


def test_predictions_for_rows_that_a_filter_removed_are_ignored(splits, ids, gaze, caplog):
    assert lgdata.evaluate({"id": ids, "gaze": gaze}, splits["test"].take(7)).count == 7
    assert f"{len(ids) - 7} ids are not in" in caplog.text


@pytest.mark.parametrize(
    ("create_predictions", "expected_message"),
    [
        (lambda ids, gaze: gaze[1:], "the array has"),
        (lambda ids, gaze: gaze[:, :2], r"shape \(n, 3\)"),
        (lambda ids, gaze: np.vstack([gaze[:2], gaze[2:] * np.nan]), "row 2: expected a gaze"),
        (lambda ids, gaze: create_polars_table(ids, gaze).drop("id"), "no column 'id'"),
        (lambda ids, gaze: {"id": ids[:1] * 2, "gaze": gaze[:2]}, "occur twice"),
        (lambda ids, gaze: {"id": ["other"], "gaze": gaze[:1]}, "ids are not in"),
        (lambda ids, gaze: {"id": ids, "gaze": ids}, "array of numbers"),
        (lambda ids, gaze: {"id": ids, "pitch": gaze[:, 0], "yaw": gaze[:, 1]}, "has no unit"),
        (
            lambda ids, gaze: {"id": ids, "gaze": gaze, "landmarks": np.ones((len(ids), 40))},
            "labels",
        ),
    ],
)
def test_invalid_predictions_are_refused(ids, gaze, splits, create_predictions, expected_message):
    with pytest.raises(LgdataError, match=expected_message):
        lgdata.evaluate(create_predictions(ids, gaze), splits)


def test_html_escapes_all_text():
    text = "<script>$x$</script>"
    document = format_html_document(text, ResultTable(text, [text, "n"], [[text, 1000]], text))
    assert document.count("&lt;script&gt;<span>$</span>x") == 5
    assert ">1,000</td>" in document


def test_importance_has_a_table_and_a_notebook_display(splits, get_trained_run):
    result = lgdata.importance(get_trained_run("xgboost"), splits["test"], repeats=2)
    assert result.table["increase"].to_list() == [group.mean for group in result.groups.values()]
    assert result._repr_html_().count("<tr>") == len(result.groups) + 1


def test_stats_have_a_notebook_display(refined_dataset):
    result = lgdata.stats(refined_dataset)
    assert result._repr_html_().count("<table>") == 2
    assert f">{result.splits['train'].kept:,}</td>" in result._repr_html_()
