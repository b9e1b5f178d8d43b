"""An in-memory table gives the results of the stored dataset that it came from."""

from dataclasses import replace

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import lgdata
from lgdata.baselines.data import open_datasets
from lgdata.errors import LgdataError
from tests.baselines.fixtures import fit_linear_model


def convert_to_float64_lists(rows):
    return pd.DataFrame(rows.to_dict()).set_index("id")


def convert_to_point_arrays(rows):
    table = rows.to_pandas().astype({"subject": "category"})
    table["landmarks"] = [values.reshape(20, 2) for values in table["landmarks"]]
    return table.set_axis(np.arange(len(table))[::-1])


def convert_to_nested_lists(rows):
    return rows.map(lambda row: {"landmarks": np.reshape(row["landmarks"], (20, 2)).tolist()})


CONVERSIONS = {
    "Dataset": lambda rows: rows,
    "formatted Dataset": lambda rows: rows.with_format("numpy", columns=["gaze"]),
    "nested lists": convert_to_nested_lists,
    "Arrow": lambda rows: rows.with_format("arrow")[:],
    "pandas": lambda rows: rows.to_pandas(),
    "pandas of float64 lists": convert_to_float64_lists,
    "pandas of point arrays": convert_to_point_arrays,
    "Polars": lambda rows: rows.to_polars(),
    "Polars of float64 lists": lambda rows: pl.DataFrame(rows.to_dict()).lazy(),
    "dict of arrays": lambda rows: rows.with_format("numpy")[:],
}
parametrize_conversions = pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)


def get_scores(evaluation):
    names = "mean median count interval pitch baseline trained_on seen_people by_subject".split()  # noqa: SIM905
    return {name: getattr(evaluation, name) for name in names}


@pytest.fixture(scope="module")
def splits(refined_dataset):
    return datasets.load_dataset(str(refined_dataset))


@pytest.fixture(scope="module")
def stored_run(refined_dataset, tmp_path_factory):
    return lgdata.train("xgboost", refined_dataset, tmp_path_factory.mktemp("run"), epochs=3)


@pytest.fixture(scope="module")
def gaze360(get_built_source):
    return get_built_source("gaze360").dataset_directory


@parametrize_conversions
def test_every_table_type_trains_and_scores_as_stored(convert, splits, stored_run, refined_dataset):
    tables = {name: convert(rows) for name, rows in splits.items()}
    run = lgdata.train("xgboost", tables, "run", epochs=3)
    assert run.files["model.ubj"] == stored_run.files["model.ubj"]
    expected_scores = get_scores(lgdata.evaluate(stored_run, refined_dataset))
    assert get_scores(lgdata.evaluate(run, refined_dataset)) == expected_scores
    assert get_scores(lgdata.evaluate(stored_run, tables)) == expected_scores
    assert get_scores(lgdata.evaluate(stored_run, tables["test"])) == expected_scores


def test_network_has_the_weights_of_a_stored_run(splits, refined_dataset):
    stored = lgdata.train("siamese", refined_dataset, "stored", epochs=1)
    in_memory = lgdata.train("siamese", splits, "in-memory", epochs=1)
    assert in_memory.files["weights.safetensors"] == stored.files["weights.safetensors"]


def test_importance_equals_that_of_the_stored_dataset(splits, stored_run, refined_dataset):
    stored = lgdata.importance(stored_run, refined_dataset, repeats=2)
    in_memory = lgdata.importance(stored_run, splits, repeats=2)
    assert (in_memory.split, in_memory.groups) == ("validation", stored.groups)


@parametrize_conversions
def test_training_rows_are_recognized_after_filter_and_shuffle(
    convert, splits, stored_run, refined_dataset
):
    rows = splits["train"].filter(lambda row: row["head_yaw"] > 0).shuffle(seed=0)
    assert lgdata.evaluate(stored_run, convert(rows), "all").trained_on == len(rows)
    run = lgdata.train("xgboost", convert(rows), "run", epochs=1)
    assert lgdata.evaluate(run, refined_dataset, "all").trained_on == len(rows)


@pytest.mark.parametrize("has_duplicate_ids", [False, True])
def test_dataset_operations_apply_in_order(splits, has_duplicate_ids):
    rows = splits["test"]
    if has_duplicate_ids:
        rows = rows.map(lambda row: {"id": row["subject"]})
    rows = rows.shuffle(seed=1).select([5, 3, 3, 9])
    table = lgdata.open_table(rows).table
    assert table.select(["id", "gaze"]).to_pydict() == rows.select_columns(["id", "gaze"])[:]


def test_single_table_holds_out_whole_subjects_for_validation(splits):
    table = splits["train"].to_pandas()
    run = lgdata.train("xgboost", table, "run", epochs=1)
    row_counts = table["subject"].value_counts().sort_index()
    validation_count = row_counts.iloc[::10].sum()
    assert run.rows == {"train": len(table) - validation_count, "validation": validation_count}


def test_single_table_is_scored_without_the_training_subjects(splits, stored_run, refined_dataset):
    table = pd.concat([rows.to_pandas() for rows in splits.values()])
    result = lgdata.evaluate(stored_run, table)
    assert (result.count, result.seen_people) == (len(splits["test"]), 0)
    assert lgdata.evaluate(fit_linear_model(refined_dataset), table).count == len(table)
    with pytest.raises(LgdataError, match="single table, so it has no split 'test'"):
        lgdata.evaluate(stored_run, table, "test")


def test_split_column_defines_the_splits(splits, stored_run):
    aliases = {"test": "Test", "train": "train", "validation": "val"}
    table = pd.concat([splits[name].to_pandas().assign(split=aliases[name]) for name in aliases])
    run = lgdata.train("xgboost", table, "run", epochs=3)
    assert run.files["model.ubj"] == stored_run.files["model.ubj"]


def test_random_row_split_is_reported_as_sharing_subjects(splits):
    table = splits["train"].to_pandas()
    run = lgdata.train("xgboost", table[::2], "run", epochs=1)
    result = lgdata.evaluate(run, table[1::2], "all")
    assert (result.trained_on, result.seen_people) == (0, result.count)
    with pytest.raises(LgdataError, match="was used in training"):
        lgdata.evaluate(run, table[1::2])


def test_training_subjects_are_recognized_under_another_recipe(
    splits, stored_run, synthetic_dataset
):
    paper_rows = datasets.load_dataset(str(synthetic_dataset), split="train").to_pandas()
    assert lgdata.evaluate(stored_run, paper_rows, "all").seen_people == len(paper_rows)
    run = lgdata.train("xgboost", splits["train"].to_pandas(), "run", epochs=1)
    assert lgdata.evaluate(run, synthetic_dataset).seen_people == 0
    assert lgdata.evaluate(run, synthetic_dataset, "train").seen_people == len(paper_rows)


def test_dataset_carries_recipe_license_and_retention(get_built_source):
    root = get_built_source("gaze360").root
    directory = lgdata.build("gaze360", root, "both", recipe=["paper", "refined"])
    rows = datasets.load_dataset(str(directory), "refined")
    stored = lgdata.train("xgboost", f"{directory}:refined", "stored", epochs=1)
    run = lgdata.train("xgboost", rows.shuffle(seed=0), "run", epochs=1)
    assert replace(run.task.data[0], digest="") == replace(stored.task.data[0], digest="")
    assert run.task.recipe.eyes
    assert not run.task.data[0].terms.redistributable
    expected_retention = lgdata.evaluate(stored, directory, "test").retention
    assert expected_retention is not None
    assert lgdata.evaluate(run, rows, "test").retention == expected_retention
    assert lgdata.evaluate(run, rows["test"], "test").retention == expected_retention
    assert lgdata.evaluate(run, rows["test"].skip(1), "all").retention is None
    repeated_row = rows["test"].select([0] * len(rows["test"]))
    assert lgdata.evaluate(run, repeated_row, "all").retention is None


def test_concatenation_does_not_inherit_the_license_of_one_part(gaze360):
    public = datasets.load_dataset(str(lgdata.build("synthetic", out="s", limit=6)), split="train")
    restricted = datasets.load_dataset(str(gaze360), split="train").with_format("arrow")[:]
    assert lgdata.open_table(public).provenance.terms.redistributable
    rows = datasets.concatenate_datasets([public, datasets.Dataset(restricted)])
    run = lgdata.train("xgboost", rows, "run", epochs=1)
    assert not run.task.data[0].terms.redistributable


def test_gaze360_tracks_are_grouped_in_a_pandas_table(gaze360):
    table = datasets.load_dataset(str(gaze360), split="test").to_pandas()
    run = lgdata.train("xgboost", gaze360, "run", epochs=1)
    result = lgdata.evaluate(run, table)
    assert result.has_subject_groups
    assert get_scores(result) == get_scores(lgdata.evaluate(run, gaze360))


def test_run_on_a_table_of_unknown_origin_refuses_images(splits, caplog):
    run = lgdata.train("xgboost", splits["train"].to_polars(), "run", epochs=1)
    assert "open_table" in caplog.text
    assert not run.task.data[0].terms.redistributable
    with pytest.raises(LgdataError, match="records no recipe"):
        lgdata.GazePredictor(run)


def test_open_table_restores_the_provenance_of_the_origin(splits, stored_run, refined_dataset):
    tables = {name: rows.to_polars() for name, rows in splits.items()}
    dataset = lgdata.open_table(tables, refined_dataset)
    run = lgdata.train("xgboost", dataset, "run", epochs=3)
    assert replace(run.task.data[0], digest="") == replace(stored_run.task.data[0], digest="")
    assert run.files == stored_run.files
    assert repr(lgdata.evaluate(run, dataset)) == repr(lgdata.evaluate(run, refined_dataset))


def test_open_table_refuses_an_origin_with_other_rows(splits, synthetic_dataset, gaze360):
    table = splits["test"].to_pandas()
    with pytest.raises(LgdataError, match="ids of the table are not in"):
        lgdata.open_table(table, gaze360)
    shared_ids = datasets.load_dataset(str(synthetic_dataset), split="test")["id"]
    with pytest.raises(LgdataError, match="but other landmarks"):
        lgdata.open_table(table[table["id"].isin(list(shared_ids))], synthetic_dataset)


def test_eye_columns_reveal_a_recipe_mismatch(splits, get_trained_run):
    run = lgdata.load_run(get_trained_run("xgboost"))
    mismatch = lgdata.evaluate(run, splits["test"].to_pandas()).recipe_mismatch
    assert (mismatch.training_recipe, mismatch.dataset_recipe) == ("paper", "refined")


@pytest.mark.parametrize("column", ["subject", "head_yaw", "landmarks", "own"])
def test_run_key_covers_every_column(splits, column):
    table = splits["train"].to_pandas().assign(own=np.arange(len(splits["train"])))
    changed_table = table.assign(**{column: table[column].to_numpy()[::-1]})
    keys = [
        lgdata.train("xgboost", rows, "run", epochs=1, overwrite=True).cache_key
        for rows in (table, table.copy(), changed_table)
    ]
    assert keys[0] == keys[1] != keys[2]


def test_dict_of_named_datasets_is_distinguished_from_splits(splits, refined_dataset):
    named_datasets = {
        "stored": refined_dataset,
        "mine": splits,
        "frame": splits["test"].to_pandas(),
    }
    assert [item.display_name for item in open_datasets(named_datasets)] == list(named_datasets)
    (dataset,) = open_datasets({"train": splits["train"], "val": splits["test"]})
    assert list(dataset.splits) == ["train", "validation"]


@pytest.mark.parametrize(
    ("create_table", "expected_message"),
    [
        (lambda rows: rows.to_iterable_dataset(), "IterableDataset"),
        (lambda rows: rows.with_transform(lambda batch: batch), "with_transform"),
        (lambda rows: rows.to_pandas()[:0], "has no rows"),
        (lambda rows: rows.remove_columns("gaze"), "no column 'gaze'"),
        (lambda rows: rows.to_pandas().assign(split="fold 1"), "has the value 'fold 1'"),
        (lambda rows: rows.to_pandas()[["gaze", "gaze"]], "two columns named 'gaze'"),
        (lambda rows: rows.to_pandas().assign(landmarks="[1, 2]"), "lists of 40 floats"),
        (lambda rows: {"landmarks": np.ones((4, 38)), "gaze": np.ones((4, 3))}, "found 38"),
        (lambda rows: {"landmarks": np.ones((4, 40)), "gaze": np.ones((3, 3))}, "differ in length"),
        (lambda rows: {"landmarks": np.ones((4, 40)), "gaze": 1}, "'gaze' of the table is invalid"),
        (lambda rows: pa.table({"landmarks": [[[1.0, 2.0]]]}), "expected 40 numbers"),
        (lambda rows: np.ones((4, 40)), "Expected one dataset"),
    ],
)
def test_invalid_table_is_refused_with_its_cause(
    splits, stored_run, create_table, expected_message
):
    with pytest.raises(LgdataError, match=expected_message):
        lgdata.evaluate(stored_run, create_table(splits["test"]))


def test_function_that_reads_stored_files_refuses_a_table(splits):
    with pytest.raises(LgdataError, match="found a DatasetDict"):
        lgdata.stats(splits)
