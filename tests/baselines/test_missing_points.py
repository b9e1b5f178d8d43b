"""A dataset whose detector lacks some mesh points, which are null in every row."""

import datasets
import numpy as np
import pytest

import lgdata
from lgdata.errors import LgdataError
from lgdata.geometry.face import LANDMARK_INDICES


@pytest.fixture(scope="module")
def splits(refined_dataset):
    """The first iris point is missing, and the first row of each split has one more NaN."""
    tables = {}
    for name, rows in datasets.load_dataset(str(refined_dataset)).items():
        columns = rows.with_format("numpy", columns=["id", "subject", "landmarks", "gaze"])[:]
        columns["landmarks"][:, :2] = np.nan
        columns["landmarks"][0, -1] = np.nan
        tables[name] = columns
    return tables


def test_model_that_needs_a_missing_point_names_it(splits):
    with pytest.raises(LgdataError, match=f"needs the mesh points {LANDMARK_INDICES[0]}, which"):
        lgdata.train("xgboost", splits, "run", epochs=1)


@pytest.mark.parametrize("model", ["xgboost", "holistic"])
def test_model_on_the_other_points_trains_and_scores(splits, model):
    run = lgdata.train(model, splits, "run", epochs=1, points=LANDMARK_INDICES[1:])
    assert run.rows["train"] == len(splits["train"]["id"]) - 1
    assert lgdata.evaluate(run, splits).count == len(splits["test"]["id"]) - 1


def test_predictions_are_scored_without_the_missing_point(splits):
    result = lgdata.evaluate(splits["test"]["gaze"], splits)
    assert result.count == len(splits["test"]["id"]) - 1
