"""`--filter`: the selected rows, units, nulls, retention, and what an expression cannot do."""

import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from datasets import load_dataset

import lgdata
from lgdata.baselines.data import open_table
from lgdata.errors import LgdataError
from tests.baselines.analysis_fixtures import create_predictions, create_table
from tests.helpers import load_rows, run_cli, run_cli_expecting_error, run_cli_json

INDICES = np.arange(120)
TABLE = create_table(
    glasses=[[True, False, None][index % 3] for index in range(120)],
    site=["it's (select) from", "back\\", "lab"] * 40,
    lux=np.where(INDICES < 10, np.nan, INDICES),
    openness=np.column_stack([INDICES, np.where(INDICES < 5, np.nan, 1)]).astype("f4"),
    **{"age group": INDICES // 60},
)


def evaluate_filter(expression):
    return lgdata.evaluate(create_predictions(TABLE, INDICES / 10), TABLE, filter=expression)


@pytest.mark.parametrize(
    ("expression", "expected_mask"),
    [
        ("head_yaw > 0", INDICES >= 60),
        ("head_yaw_deg > 30", INDICES >= 90),
        ("degrees(head_yaw) > 30", INDICES >= 90),
        ("head_yaw > radians(30)", INDICES >= 90),
        ("head_yaw > 30 * pi() / 180", INDICES >= 90),
        ("head_angle_deg <= 0.5", np.isin(INDICES, [59, 60])),
        ("head_yaw_deg BETWEEN -1.5 AND 1.5 and lux != 60", np.isin(INDICES, [58, 59, 61])),
        ("head_yaw < 0 AND lux > 50", (INDICES > 50) & (INDICES < 60)),
        ("glasses", INDICES % 3 == 0),
        ("NOT glasses", INDICES % 3 == 1),
        ("not (glasses or lux < 60)", (INDICES % 3 == 1) & (INDICES >= 60)),
        ("glasses IS NULL", INDICES % 3 == 2),
        ("lux > 100", INDICES > 100),
        ("lux is null", INDICES < 10),
        ("openness[2] > 0.5 and openness[1] < 8", np.isin(INDICES, [5, 6, 7])),
        ("subject NOT IN ('s0', 's1')", INDICES % 6 > 1),
        ("split_part(id, 'w', 2) = '7'", INDICES == 7),
        ("id LIKE 'row11_'", INDICES >= 110),
        ("site = 'it''s (select) from'", INDICES % 3 == 0),
        ("site = 'back\\' or site = 'lab'", INDICES % 3 > 0),
        ('"age group" = 1', INDICES >= 60),
    ],
)
def test_filter_scores_exactly_matching_rows(expression, expected_mask):
    result = evaluate_filter(expression)
    assert result.rows["id"].to_list() == TABLE["id"].filter(expected_mask).to_list()
    assert result.mean == pytest.approx(INDICES[expected_mask].mean() / 10, abs=1e-3)
    assert f"{expected_mask.sum()} rows where {expression}" in repr(result)


@pytest.mark.parametrize(
    ("expression", "expected_message"),
    [
        ("head_yaw > 30", "use head_yaw_deg"),
        ("abs(head_yaw) < 30", "use head_yaw_deg"),
        ("glasses and head_yaw between -30 and 30", "use head_yaw_deg"),
        ("-30 < head_yaw_deg < 30", "cannot be chained"),
        ("(lux > 1 and glasses) between 0 and 1", "cannot be chained"),
        ("yaw > 0", "no column 'yaw'"),
        ("site = lab", "single quotes"),
        ("site = 'lab", "not closed"),
        ("lux > 1 & glasses", "AND, OR"),
        ("lux > 1 glasses", "not a valid"),
        ("lux >", "not a valid"),
        ("lux > 1) or (glasses", "not balanced"),
        ("lux", "true or false"),
        ("site > 1", "site is String"),
        ("", "names no column"),
        ("+".join(["lux"] * 200) + " > 1", "100 operators"),
        ("substr(" * 14 + "site" + ", lux, lux)" * 14 + " = 'a'", "3 calls"),
        ("openness[0] > 1", "counts from 1"),
        ("lux in (" + "lux," * 200 + "1)", "100 operators"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_filter_error_names_cause_and_columns(expression, expected_message):
    with pytest.raises(LgdataError) as error:
        evaluate_filter(expression)
    assert expected_message in str(error.value)
    assert "age group, " in str(error.value).partition("The columns are")[2]


def test_filter_over_length_limit_is_refused():
    with pytest.raises(LgdataError, match="limit is 2,000"):
        evaluate_filter("lux > 1" + " " * 2000)


def test_filter_without_match_reports_value_ranges():
    with pytest.raises(LgdataError, match="matches no selected row") as error:
        evaluate_filter("head_yaw > 2 or site = 'Lab'")
    assert "head_yaw is from -1.03847 to 1.03847 radians" in str(error.value)
    assert "'lab'" in str(error.value)


@pytest.mark.parametrize("parameter", ["filter", "group_by"])
@pytest.mark.parametrize(
    "expression",
    [
        "lux in (select lux from read_csv('private.csv'))",
        "lux in (from read_csv('private.csv'))",
        "exists (SELECT 1 FROM read_parquet('private.csv'))",
        "lux in (\"read_csv\"('private.csv'))",
        "site = 'a\\' or lux in (select lux from read_csv('private.csv')) or site = '\\'",
        "site = 'a\\' ' or lux in (select lux from read_csv(''private.csv'')) --'",
        "lux > 1 /* ' */ or lux in (select lux from read_csv('private.csv')) /* ' */",
        "lux > 1 -- '\nor lux in (select lux from read_csv($$private.csv$$)) -- '",
        "lux > 1; select * from read_csv('private.csv')",
        "__import__('os').remove('private.csv')",
    ],
)
def test_expression_cannot_read_file(parameter, expression):
    path = Path("private.csv")
    path.write_text("lux\n20\n")
    os.utime(path, (0, 1))  # A read advances an access time that precedes the modification.
    with pytest.raises(LgdataError, match="cannot be used"):
        lgdata.evaluate(create_predictions(TABLE, 1), TABLE, **{parameter: expression})
    assert path.stat().st_atime == 0


@pytest.mark.parametrize("format_version", [1, 2])
def test_nan_and_negative_index_of_old_formats_are_null(format_version):
    dataset = shutil.copytree(Path(__file__).parents[1] / f"format-{format_version}/dataset", "old")
    table = pl.read_parquet("old/data/*.parquet")
    name = "camera"
    assert (table[name] == -1).all()
    predictions = table.select("id", "gaze")
    result = lgdata.evaluate(predictions, dataset, "all", filter=f"{name} is null", group_by=name)
    assert [(group.name, group.count) for group in result.groups] == [(None, len(table))]
    with pytest.raises(LgdataError, match="null in every row"):
        lgdata.evaluate(predictions, dataset, "all", filter=f"{name} < 5")


def test_retention_is_that_of_subset_or_unknown(synthetic_dataset):
    def count_matches(config):
        rows = load_rows(synthetic_dataset, config).values()
        return sum(row["split"] == "train" and row["source_gaze_yaw"] > 0.3 for row in rows)

    command = "evaluate pretrained --split train --filter"
    result = run_cli_json(command, "source_gaze_yaw > 0.3", synthetic_dataset)
    assert result["count"] == count_matches(None)
    assert result["retention"] == result["count"] / (result["count"] + count_matches("excluded"))
    assert result["retention"] < 1
    output = run_cli(command, "head_yaw > 0", synthetic_dataset).stdout
    assert "retention of this subset unknown" in output
    assert "--filter 'yaw > 0'" in run_cli_expecting_error(command, "yaw > 0", synthetic_dataset)


def test_filter_gives_equal_scores_in_memory_and_stored(synthetic_dataset):
    options = {"split": "train", "filter": "source_gaze_angle_deg <= 20", "group_by": "head_yaw"}
    stored = lgdata.evaluate("pretrained", synthetic_dataset, **options)
    table = open_table(load_dataset(str(synthetic_dataset)), synthetic_dataset)
    in_memory = lgdata.evaluate("pretrained", table, **options)
    assert in_memory.groups == stored.groups
    assert in_memory.retention == stored.retention
    assert stored.count == stored.by_angle["0 to 15"].count + stored.by_angle["15 to 30"].count
