from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from lgdata.detect.openvino_backend.detector import OpenVinoDetector
from lgdata.detect.runtime import Network
from lgdata.extraction.extract import build_face_columns, extract_samples_by_recipe
from lgdata.loaders.synthetic import Synthetic
from lgdata.recipes import PAPER, REFINED
from lgdata.source import Sample

IMAGE_COUNT = 12  # More than half a batch of the landmark network, which is then padded.
LOADER = Synthetic(Path(), size=200)


@pytest.fixture(scope="module")
def samples():
    """Return synthetic samples. The recipes preprocess the first, a dark one, differently."""
    originals = list(LOADER.samples(next(LOADER.shards())))[:IMAGE_COUNT]
    images = [sample.picture() for sample in originals]
    images[0] = images[0] // 4
    return [
        Sample(sample.id, sample.subject, sample.gaze, pixels=image.copy, dim=image is images[0])
        for sample, image in zip(originals, images, strict=True)
    ]


def extract_columns(samples, recipes, batched):
    detectors = {recipe: OpenVinoDetector(recipe, batched) for recipe in recipes}
    outcomes_by_recipe = extract_samples_by_recipe(samples, LOADER, detectors)
    return [build_face_columns(outcomes) for outcomes in outcomes_by_recipe.values()]


def test_one_batched_pass_equals_separate_unbatched_passes(samples):
    shared = extract_columns(samples, [PAPER, REFINED], batched=True)
    for recipe, columns in zip([PAPER, REFINED], shared, strict=True):
        (expected,) = extract_columns(samples, [recipe], batched=False)
        assert np.isfinite(expected["mesh"][0]).all()
        np.testing.assert_allclose(columns["mesh"], expected["mesh"], atol=0.1)
        np.testing.assert_allclose(
            columns["detection_score"], expected["detection_score"], atol=1e-5
        )


def test_second_recipe_repeats_no_inference_on_the_same_crop(samples, monkeypatch):
    counts_by_crop = Counter()
    infer = Network.infer

    def count_crops(network, inputs):
        if inputs[0].ndim == 4:
            counts_by_crop.update(crop.tobytes() for crop in inputs[0])
        return infer(network, inputs)

    monkeypatch.setattr(Network, "infer", count_crops)
    extract_columns(samples, [PAPER, REFINED], batched=False)
    assert len(counts_by_crop) > 2 * IMAGE_COUNT
    assert max(counts_by_crop.values()) == 1
