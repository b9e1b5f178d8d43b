"""`import-run`. With LGDATA_AUTHORS_MODELS set to their `models/`, also the released files."""

import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import lgdata
from lgdata.baselines.training import authors_weights
from tests.helpers import (
    SAMPLE_IMAGE_PATH,
    SHARED_DIRECTORY,
    load_rows,
    needs_shared,
    run_cli,
    run_cli_expecting_error,
    run_cli_json,
    run_predict,
    stack_column,
)

AUTHORS_MODELS = Path(os.environ.get("LGDATA_AUTHORS_MODELS", "absent")).resolve()
needs_authors_models = pytest.mark.skipif(
    not AUTHORS_MODELS.is_dir(), reason="LGDATA_AUTHORS_MODELS is not set"
)


def build_dense(input_width, width):
    return [nn.Linear(input_width, width), nn.BatchNorm1d(width, momentum=1), nn.GELU()]


def build_blocks(width):
    def build_half():
        return [*build_dense(width, width), nn.Identity()]

    return nn.ModuleList(
        nn.ModuleDict({"block": nn.Sequential(*build_half(), *build_half())}) for _ in range(3)
    )


def build_head(width):
    return [nn.Linear(width, width // 2), nn.GELU(), nn.Linear(width // 2, 3)]


def encode_points(points, input_layer, blocks):
    hidden = input_layer(points.flatten(1))
    for block in blocks:
        hidden = hidden + block["block"](hidden)
    return hidden


def build_reference(model):
    """Return modules under the names that the authors' files have."""
    if model == "holistic":
        return nn.ModuleDict(
            {
                "input_layer": nn.Sequential(*build_dense(40, 256)),
                "res_blocks": build_blocks(256),
                "output_head": nn.Sequential(*build_head(256)),
            }
        )
    branches = {
        f"{side}_branch": nn.ModuleDict(
            {"input": nn.Sequential(*build_dense(18, 64)), "blocks": build_blocks(64)}
        )
        for side in ("left", "right")
    }
    fusion = nn.Sequential(*build_dense(134, 128), nn.Identity(), *build_head(128))
    return nn.ModuleDict({**branches, "fusion": fusion})


@torch.no_grad()
def predict_reference(modules, landmarks):
    points = torch.tensor(landmarks, dtype=torch.float32).reshape(-1, 20, 2) / 448
    left = points[:, 5:7].mean(1, keepdim=True)
    right = points[:, 14:16].mean(1, keepdim=True)
    center = (left + right) / 2
    if "output_head" in modules:
        hidden = encode_points(points - center, modules["input_layer"], modules["res_blocks"])
        return modules["output_head"](hidden).numpy()
    parts = [
        encode_points(points[:, :9] - left, *modules["left_branch"].values()),
        encode_points(points[:, 9:18] - right, *modules["right_branch"].values()),
        (right - left).flatten(1),
        (points[:, 18:] - center).flatten(1),
    ]
    return modules["fusion"](torch.cat(parts, 1)).numpy()


@pytest.fixture(scope="module")
def landmarks(synthetic_dataset):
    return stack_column(load_rows(synthetic_dataset), "landmarks")[:200]


def save_weights(path, model, landmarks, batch_count=1000):
    """Save a random network that has the BatchNorm statistics of `landmarks`, and return it."""
    torch.manual_seed(0)
    modules = build_reference(model)
    predict_reference(modules.train(), landmarks)
    for name, buffer in modules.named_buffers():
        if name.endswith("num_batches_tracked"):
            buffer.fill_(batch_count)
    torch.save(modules.state_dict(), path)
    return modules.eval()


@pytest.fixture(scope="module")
def released_run(tmp_path_factory, landmarks):
    """A run of weights whose checksum counts as that of the released ETH-XGaze network."""
    directory = tmp_path_factory.mktemp("released")
    weights = save_weights(directory / "renamed.bin", "siamese", landmarks).state_dict()
    with pytest.MonkeyPatch.context() as patch:
        checksum = authors_weights.compute_weights_checksum(weights)
        patch.setitem(authors_weights.RELEASED_WEIGHTS, checksum, "eth-xgaze")
        return lgdata.import_run(directory / "renamed.bin", directory / "run").folder


@pytest.mark.parametrize(("model", "scale"), [("holistic", 1), ("siamese", 1), ("siamese", 0.5)])
def test_imported_run_predicts_as_original_network_at_its_scale(model, scale, landmarks):
    modules = save_weights("weights.pth", model, scale * landmarks)
    stderr = run_cli("import-run weights.pth --out run").stderr
    assert ("half scale" in stderr) == (scale == 0.5)
    run = lgdata.load_run("run")
    assert run.task.model == model
    expected = predict_reference(modules, scale * landmarks)
    assert lgdata.angular_error(run.predict(landmarks), expected).max() < 0.1


def test_scale_is_not_inferred_from_statistics_of_few_batches(landmarks):
    modules = save_weights("weights.pth", "holistic", 0.5 * landmarks, batch_count=14)
    _, network = authors_weights.convert_weights(Path("weights.pth"), modules.state_dict())
    assert torch.equal(network.layers[1][0].weight, modules["input_layer"][0].weight)


def test_released_run_and_its_fine_tuning_are_not_scored_on_training_splits(
    released_run, get_built_source, synthetic_dataset
):
    eth_xgaze = get_built_source("eth-xgaze").dataset_directory
    assert run_cli_json("evaluate", released_run, synthetic_dataset)["split"] == "all"
    run_cli(f"train siamese {synthetic_dataset} --out tuned --epochs 1 --init", released_run)
    for run in (released_run, "tuned"):
        result = run_cli_json("evaluate", run, eth_xgaze)
        assert (result["split"], result["trained_on"]) == ("test", 0)
        all_rows = run_cli_json("evaluate --split all", run, eth_xgaze)
        assert all_rows["trained_on"] == all_rows["count"] - result["count"] > 0


def test_released_run_predicts_from_image(released_run):
    (row,) = run_predict("--model", released_run, SAMPLE_IMAGE_PATH)
    assert np.linalg.norm([float(row[f"gaze_{axis}"]) for axis in "xyz"]) == pytest.approx(1, 1e-3)


def test_released_run_is_pushed_only_privately(released_run, loopback_hub):
    stderr = run_cli_expecting_error("push --repo lab/weights --public", released_run)
    assert "license of eth-xgaze" in stderr
    run_cli("push --repo lab/weights", released_run)
    assert lgdata.load_run("lab/weights").imported_from == "renamed.bin"


def test_unknown_weights_under_released_name_get_no_dataset_and_no_license(
    landmarks, synthetic_dataset, loopback_hub
):
    save_weights("xgaze_siameseMLP.pth", "siamese", landmarks)
    assert "--trained-on" in run_cli("import-run xgaze_siameseMLP.pth --out run").stderr
    assert run_cli_json("evaluate run", synthetic_dataset)["split"] == "test"
    assert "(unknown)" in run_cli_expecting_error("push run --repo lab/weights --public")
    stderr = run_cli_expecting_error("push --repo lab/data --baseline run", synthetic_dataset)
    assert "imported without their dataset" in stderr
    assert "--overwrite" in run_cli_expecting_error("import-run xgaze_siameseMLP.pth --out run")


def test_trained_on_records_rows_license_and_validation_error(landmarks, synthetic_dataset):
    save_weights("weights.pth", "siamese", landmarks)
    run = lgdata.import_run("weights.pth", "run", trained_on=synthetic_dataset)
    validation = lgdata.evaluate(run, synthetic_dataset, "validation")
    assert validation.trained_on == validation.count == run.rows["validation"]
    assert run.validation_error == pytest.approx(validation.mean, abs=0.01)
    assert run.task.data[0].terms.redistributable


class DirectoryCreator:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def flip_middle_byte(path):
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        largest = max(archive.infolist(), key=lambda member: member.file_size)
    content[largest.header_offset + largest.file_size // 2] ^= 1
    path.write_bytes(content)


def change_tensors(path, change):
    weights = torch.load(path)
    change(weights)
    torch.save(weights, path)


BAD_FILES = {
    "XGBoost": lambda path: path.write_bytes(pickle.dumps(DirectoryCreator())),
    "besides tensors": lambda path: torch.save({"weights": DirectoryCreator()}, path),
    "git lfs pull": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:100_000]),
    "corrupt": flip_middle_byte,
    "raw file": lambda path: path.write_text("<!DOCTYPE html>"),
    "no such file": Path.unlink,
    "not a state dict": lambda path: torch.save({"epoch": 3}, path),
    "unexpected tensor": lambda path: torch.save(nn.Linear(40, 3).state_dict(), path),
    "tensors, not": lambda path: change_tensors(path, lambda weights: weights.popitem()),
    "has the shape (3, 32)": lambda path: change_tensors(
        path, lambda weights: weights.update({"fusion.6.weight": torch.zeros(3, 32)})
    ),
    "not finite": lambda path: change_tensors(
        path, lambda weights: weights["fusion.6.bias"].fill_(torch.nan)
    ),
    "SCALE_FACTOR": lambda path: change_tensors(
        path, lambda weights: weights["left_branch.input.0.weight"].div_(448)
    ),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_file_is_refused_with_its_cause_and_runs_no_code(message, landmarks):
    save_weights("weights.pth", "siamese", landmarks)
    BAD_FILES[message](Path("weights.pth"))
    stderr = run_cli_expecting_error("import-run weights.pth --out run")
    assert "weights.pth: " in stderr
    assert message in stderr
    assert set(Path().iterdir()) <= {Path("weights.pth")}


@needs_authors_models
def test_released_files_are_recognized():
    paths = sorted(AUTHORS_MODELS.glob("*.pth"))
    checksums = [
        authors_weights.compute_weights_checksum(authors_weights.read_weights(path))
        for path in paths
    ]
    sources = [authors_weights.RELEASED_WEIGHTS[checksum] for checksum in checksums]
    assert sources == ["gaze360"] * 2 + ["gazegene"] * 2 + ["eth-xgaze"] * 2


@needs_authors_models
@needs_shared
def test_released_networks_score_as_their_own_classes_on_columbia():
    dataset = lgdata.build("folder", SHARED_DIRECTORY / "faces/columbia", "columbia")
    for name, expected in (("xgaze_siameseMLP", 7.93), ("gazegene_siameseMLP", 8.88)):
        run = lgdata.import_run(AUTHORS_MODELS / f"{name}.pth", name)
        assert lgdata.evaluate(run, dataset).mean == pytest.approx(expected, abs=0.02)
