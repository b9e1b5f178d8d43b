"""`reproduce` with test-only datasets, unions, entries and variants."""

import json
import logging
from pathlib import Path

import datasets
import numpy as np
import pytest
from PIL import Image

import lgdata
from tests.baselines.fixtures import write_predictions
from tests.helpers import load_rows, run_cli, run_cli_expecting_error

FAST = {"models": "xgboost", "epochs": 3, "repeats": 1}
FAST_FLAGS = "--out out --models xgboost --epochs 3 --repeats 1"


@pytest.fixture
def gazegene(get_built_source):
    return get_built_source("gazegene").dataset_directory


@pytest.fixture
def eth_xgaze(get_built_source):
    return get_built_source("eth-xgaze").dataset_directory


def get_cells(results):
    return {
        (row["model"], row["trained_on"], row["tested_on"]): row for row in results.cells.to_dicts()
    }


def write_ground_truth(path, dataset, splits=("test",), skipped_count=0):
    rows = [row for row in load_rows(dataset).values() if row["split"] in splits]
    return write_predictions(path, {row["id"]: row["gaze"] for row in rows[skipped_count:]})


def test_test_only_dataset_is_scored_whole_and_trains_nothing(synthetic_dataset, gazegene):
    command = f"reproduce {synthetic_dataset} {FAST_FLAGS}"
    assert "All models" not in run_cli(command).stdout
    result = run_cli(command, "--test-only", f"held out={gazegene}")
    assert "Training " not in result.stderr
    expected = lgdata.evaluate("out/runs/synthetic/xgboost", gazegene, "all")
    column = json.loads(Path("out/results.json").read_text())["overview"][1]
    assert (column["dataset"], column["count"]) == ("held out", expected.count)
    assert column["entries"][0]["error"]["mean"] == expected.mean
    assert f"held out: all splits, {expected.count} rows." in result.stdout
    assert "--overwrite" in run_cli_expecting_error(command), "a column would be lost"


def test_union_is_trained_on_all_members_and_scored_on_their_test_rows(gazegene, eth_xgaze):
    results = lgdata.reproduce(
        {"gene": gazegene, "eth": eth_xgaze}, "out", union={"both": ["gene", eth_xgaze]}, **FAST
    )
    union_run = lgdata.load_run("out/runs/both/xgboost")
    assert [source.name for source in union_run.task.data] == ["gazegene", "eth-xgaze"]
    cells = get_cells(results)
    for train_name in ("gene", "eth", "both"):
        expected = lgdata.evaluate(f"out/runs/{train_name}/xgboost", eth_xgaze, "test")
        cell = cells["xgboost", train_name, "eth"]
        assert (cell["rows"], expected.trained_on) == (expected.count, 0)
        assert cell["error"] == pytest.approx(expected.mean, abs=1e-4)
    assert [result.split for result in results.cross] == ["all", "all"], "the paper's protocol"


def test_frozen_run_restricts_test_only_column_to_rows_that_it_never_saw(
    synthetic_dataset, gazegene
):
    frozen = lgdata.train("xgboost", synthetic_dataset, "frozen", epochs=3)
    arguments = {"test_only": synthetic_dataset, "entry": {"frozen": frozen}, **FAST}
    test_row_count = lgdata.evaluate(frozen, synthetic_dataset).count
    for split in (None, "all"):
        results = lgdata.reproduce(gazegene, f"out-{split}", split=split, **arguments)
        column = results.overview[1]
        assert [cell.error.count for cell in column.entries] == [test_row_count] * 2
    assert f"without {column.left_out:,} rows of training subjects" in repr(results)


def test_predictions_file_fills_only_its_dataset_and_restricts_its_column(
    synthetic_dataset, gazegene
):
    write_ground_truth("oracle.csv", synthetic_dataset, skipped_count=10)
    result = run_cli(
        f"reproduce {gazegene} {synthetic_dataset} {FAST_FLAGS} --entry oracle=oracle.csv"
    )
    assert "Warning: oracle, scored on synthetic: oracle.csv has no prediction" in result.stderr
    results = json.loads(Path("out/results.json").read_text())
    test_row_count = results["within"][1]["ours"]["xgboost"]["count"]
    counts = [cell["error"]["count"] for cell in results["overview"][1]["entries"]]
    assert counts == [test_row_count - 10] * 3
    tables = Path("out/tables.md").read_text()
    assert "| oracle | - | - | **0.00** |" in tables
    assert f"oracle has predictions for only {counts[0]} of {test_row_count} rows" in tables


def test_predictions_that_fit_two_datasets_need_a_dataset_name(synthetic_dataset, refined_dataset):
    ids = load_rows(synthetic_dataset).keys() & load_rows(refined_dataset).keys()
    write_predictions("ahead.csv", dict.fromkeys(ids, (0, 0, -1)))
    command = f"reproduce --test-only a={synthetic_dataset} --test-only b={refined_dataset} --out o"
    assert "NAME@a=FILE" in run_cli_expecting_error(command, "--entry", "ahead=ahead.csv")
    run_cli(command, "--entry", "ahead@b=ahead.csv")
    columns = json.loads(Path("o/results.json").read_text())["overview"]
    assert [column["split"] for column in columns] == [None, "test"]


def test_runs_of_one_entry_are_averaged_as_seeds(synthetic_dataset):
    runs = [
        lgdata.train("xgboost", synthetic_dataset, f"run-{seed}", epochs=3, seed=seed)
        for seed in (0, 1)
    ]
    results = lgdata.reproduce([], "out", test_only=synthetic_dataset, entry={"mine": runs})
    errors = [lgdata.evaluate(run, synthetic_dataset).mean for run in runs]
    cell = get_cells(results)["mine", None, "synthetic"]
    assert [cell["error"], cell["seed_sd"]] == pytest.approx(
        [np.mean(errors), np.std(errors, ddof=1)]
    )


def test_entry_that_lacks_its_input_column_gets_empty_cell_with_reason(
    synthetic_dataset, gazegene, caplog
):
    run = lgdata.train("xgboost", synthetic_dataset, "run", epochs=1, points="brows")
    logging.getLogger("lgdata").addHandler(caplog.handler)
    try:
        results = lgdata.reproduce(
            [], "out", test_only=[synthetic_dataset, gazegene], entry={"brows": run}
        )
    finally:
        logging.getLogger("lgdata").removeHandler(caplog.handler)
    assert list(get_cells(results)) == [("brows", None, "synthetic")]
    assert "has no column 'mesh'" in results.overview[1].unscored["brows"]
    assert "brows is not scored on gazegene" in caplog.text


def test_ablation_reports_paired_difference_and_reuses_unchanged_model(synthetic_dataset):
    command = f"reproduce {synthetic_dataset} {FAST_FLAGS} --seeds 2"
    run_cli(command)
    result = run_cli(command, "--variant", "full=", "--variant", "depth=1=--max-depth 1")
    assert result.stderr.count("Training ") == 2
    full, shallow = json.loads(Path("out/results.json").read_text())["overview"][0]["entries"]
    standalone = lgdata.train("xgboost", synthetic_dataset, "run", epochs=3, max_depth=1, seed=1)
    assert shallow["error"]["seeds"][1] == lgdata.evaluate(standalone, synthetic_dataset).mean
    differences = np.subtract(shallow["error"]["seeds"], full["error"]["seeds"])
    expected = [differences.mean(), differences.std(ddof=1)]
    difference = shallow["difference"]
    assert [difference["mean"], difference["spread"]] == pytest.approx(expected, abs=1e-4)
    assert difference["interval"][0] < difference["mean"] < difference["interval"][1]
    assert f"{difference['mean']:+.2f} ± {difference['spread']:.2f}" in result.stdout
    assert Image.open("out/ablation.png").format == "PNG"


def test_names_stay_text_and_runs_stay_inside_output_directory(gazegene):
    names = ["../../up", "a_b & 50% | \\input{x} <b>", "CON"]
    results = lgdata.reproduce(
        {names[0]: gazegene},
        "nested/out",
        test_only={},
        variant={names[1]: {"max_depth": 1}, names[2]: {"max_depth": 2}},
        **FAST,
    )
    assert list(get_cells(results)) == [(name, names[0], names[0]) for name in names[1:]]
    assert [len(path.parts) for path in Path().glob("**/run.json")] == [6, 6]
    latex = Path("nested/out/tables.tex").read_text()
    assert r"a\_b \& 50\%" in latex
    assert r"\input" not in latex
    assert "<b>" not in Path("nested/out/tables.md").read_text() + results._repr_html_()


def test_filter_selects_scored_rows_of_every_table(synthetic_dataset):
    expression = "head_yaw > 0"
    run_cli(f"reproduce {synthetic_dataset} {FAST_FLAGS} --filter", expression)
    expected = lgdata.evaluate("out/runs/synthetic/xgboost", synthetic_dataset, filter=expression)
    results = json.loads(Path("out/results.json").read_text())
    within = results["within"][0]["ours"]["xgboost"]
    assert (within["count"], within["mean"]) == (expected.count, expected.mean)
    assert results["overview"][0]["count"] == expected.count
    assert "Only rows with head" in Path("out/tables.md").read_text()


def test_warnings_of_training_and_scoring_name_model_and_dataset(gazegene, refined_dataset):
    stderr = run_cli(
        f"reproduce gene={gazegene} --test-only new={refined_dataset} --out out --repeats 1",
        *("--models", "xgboost", "--epochs", 1),
    ).stderr
    warnings = [line for line in stderr.splitlines() if line.startswith("Warning: ")]
    assert any("scored on new" in line and "recipe" in line for line in warnings)
    assert all("xgboost trained on gene" in line for line in warnings)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--test-only DATASET", "is trained on"),
        ("--union both=gazegene", "two or more"),
        ("--union both=gazegene,DATASET", "same dataset twice"),
        ("--union gazegene=DATASET,DATASET", "More than one dataset"),
        ("--entry run", "expected NAME"),
        ("--entry a=missing.csv", "The entry 'a': missing.csv"),
        ("--entry a@other=missing.csv", "Choose from: gazegene"),
        ("--variant a=", "from 2 to"),
        ("--variant a= --variant b=", "would both be saved"),
        ("--variant a= --variant a=", "given twice"),
        ("--variant a= --variant b=noise=1", "expected NAME=FLAGS"),
        ("--variant a= --variant 'b=--nois 1'", "No such option"),
        ("--variant a= --variant 'b=--dropout 0.5'", "The variant 'b'"),
        ("--variant a= --variant 'b=--seed 3'", "--seeds"),
        ("--split all", "applies only"),
        ("--filter 'no_such_column > 0'", "no_such_column"),
    ],
)
def test_bad_argument_is_refused_before_training(gazegene, flags, message):
    command = f"reproduce DATASET {FAST_FLAGS} {flags}".replace("DATASET", str(gazegene))
    assert message in run_cli_expecting_error(command)
    assert not Path("out").exists()


def test_in_memory_tables_score_as_stored_dataset(synthetic_dataset):
    splits = datasets.load_dataset(str(synthetic_dataset))
    test_table = splits["test"].to_pandas()
    results = lgdata.reproduce(
        {"mine": splits["train"]},
        "out",
        test_only={"new": test_table},
        entry={"oracle": {"new": np.stack(test_table["gaze"])}},
        split="all",
        **FAST,
    )
    cells = get_cells(results)
    assert list(cells) == [("xgboost", "mine", "new"), ("oracle", None, "new")]
    expected = lgdata.evaluate("out/runs/mine/xgboost", synthetic_dataset, "test")
    assert cells["xgboost", "mine", "new"]["error"] == expected.mean
    assert cells["oracle", None, "new"]["error"] == pytest.approx(0, abs=0.01)
    assert "xgboost trained on mine" in results.overview[0].unscored
