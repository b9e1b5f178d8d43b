from dataclasses import replace

import msgspec
import numpy as np
import pytest

from lgdata.detect.backends import open_detector
from lgdata.extraction.extract import extract_samples
from lgdata.loaders.folder import Folder
from lgdata.recipes import PAPER, REFINED, Recipe, Thresholds
from lgdata.source import Sample
from tests.helpers import SAMPLE_IMAGE_PATH


@pytest.mark.parametrize("recipe", [PAPER, REFINED])
def test_recipe_stored_without_thresholds_loads_as_the_same_recipe(recipe):
    stored = msgspec.to_builtins(recipe)
    del stored["thresholds"]
    loaded = msgspec.convert(stored, Recipe)
    assert loaded == recipe
    assert str(loaded) == recipe.name


def test_changed_threshold_is_stored_and_named():
    recipe = replace(REFINED, thresholds=Thresholds(max_failed_checks=0))
    assert msgspec.json.decode(msgspec.json.encode(recipe), type=Recipe) == recipe != REFINED
    assert str(recipe) == "refined (max_failed_checks=0)"


@pytest.mark.parametrize(
    ("changes", "expected_reason"),
    [
        ({}, None),
        ({"min_presence_probability": 1.1}, "no_landmarks"),
        ({"max_occluded_probability": 0, "min_open_probability": 1}, "eyes_hidden"),
        ({"max_hue_deviation": 0}, None),
        ({"max_hue_deviation": 0, "max_failed_checks": 0}, "unreliable"),
        ({"max_hue_deviation": 0, "max_gaze_to_head_deg": 0}, "unreliable"),
    ],
)
def test_thresholds_decide_the_exclusion_reason(changes, expected_reason):
    recipe = replace(REFINED, thresholds=Thresholds(**changes))
    sample = Sample(
        id="image", subject="a", gaze=np.array([0.0, 0.0, -1.0]), file=SAMPLE_IMAGE_PATH
    )
    (outcome,) = extract_samples(
        [sample], Folder(SAMPLE_IMAGE_PATH.parent), recipe, open_detector("openvino", recipe)
    )
    assert outcome.reason == expected_reason
