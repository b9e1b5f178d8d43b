"""A plain torch module: its inputs, its training, its errors, and its run without its class."""

import dataclasses
import logging
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import lgdata
from lgdata.baselines.runs import UNREGISTERED_MODELS
from lgdata.baselines.training import torch_trainer
from lgdata.io.images import write_image
from tests.helpers import parse_gaze, run_cli, run_predict, wait_until


class PoseNetwork(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.body = nn.Sequential(nn.BatchNorm1d(8), nn.Linear(8, width), nn.ReLU())
        self.head = nn.Linear(width, 3)

    def forward(self, mesh, head_pitch, head_yaw):
        offsets = (mesh[:, [468, 473]] - mesh[:, [33, 263]]).flatten(1)
        pose = torch.stack([head_pitch, head_yaw], dim=1)
        return self.head(self.body(torch.cat([offsets, pose], dim=1)))


class OpennessNetwork(nn.Module):
    def __init__(self, replace_nan=False):
        super().__init__()
        self.replace_nan = replace_nan
        self.head = nn.Linear(2, 3)

    def forward(self, openness):
        return self.head((openness.nan_to_num() if self.replace_nan else openness).relu())


class LambdaNetwork(nn.Linear):
    def __init__(self, function):
        super().__init__(40, 3)
        self.function = function

    def forward(self, x):
        return self.function(super().forward(x))


def add_noise(inputs, gaze, pixels=0.1):
    noise = pixels * np.random.normal(size=3).astype("f4")
    return inputs | {"mesh": inputs["mesh"] * torch.from_numpy(1 + noise / 100)}, gaze


def build_linear():
    return nn.Linear(40, 3)


@pytest.fixture(scope="module")
def splits(synthetic_dataset):
    return datasets.load_dataset(str(synthetic_dataset))


@pytest.fixture(scope="module")
def pose_run(synthetic_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs") / "pose"
    options = {"augment": add_noise, "width": 24, "epochs": 10, "learning_rate": 0.02}
    return lgdata.train(PoseNetwork, synthetic_dataset, directory, **options)


def open_without_class(run):
    UNREGISTERED_MODELS.clear()
    return lgdata.load_run(run.folder)


def test_run_records_columns_and_own_hyperparameters(pose_run):
    run = open_without_class(pose_run)
    assert run.task.hyperparameters.columns == ["mesh", "head_pitch", "head_yaw"]
    assert run.task.hyperparameters.options == {"width": 24, "pixels": 0.1}
    assert run.load_weights()["head.weight"].shape == (3, 24)
    assert re.search(r"width</td><td[^>]*>24<", run._repr_html_())


def test_run_without_class_evaluates_and_ranks_columns(pose_run, synthetic_dataset):
    run = open_without_class(pose_run)
    result = lgdata.evaluate(run, synthetic_dataset, "validation")
    assert result.mean == pytest.approx(run.validation_error, abs=0.01)
    assert result.mean < result.baseline / 2
    groups = lgdata.importance(run, synthetic_dataset, repeats=2).groups
    assert groups["left iris"].mean > 1
    assert groups["head anchors"].mean == pytest.approx(0, abs=1e-3)
    assert "head_yaw" in groups


def test_torch_module_needs_class_and_matches_both_exports(pose_run, splits):
    with pytest.raises(lgdata.LgdataError, match="needs its class"):
        open_without_class(pose_run).torch_module()
    rows = splits["test"].with_format("numpy")[:]
    network = lgdata.load_run(pose_run.folder, model=PoseNetwork).torch_module()
    inputs = (rows["mesh"].reshape(-1, 478, 3), rows["head_pitch"], rows["head_yaw"])
    expected = nn.functional.normalize(network(*map(torch.tensor, inputs))).detach()
    np.testing.assert_allclose(pose_run.predict(splits["test"].to_pandas()), expected, atol=1e-4)
    session = onnxruntime.InferenceSession(pose_run.folder / "model.onnx")
    (gaze,) = session.run(None, {node.name: rows[node.name] for node in session.get_inputs()})
    np.testing.assert_allclose(gaze, expected, atol=1e-4)


def test_run_without_class_predicts_on_images(pose_run, synthetic_subjects):
    UNREGISTERED_MODELS.clear()
    faces = [face for subject in synthetic_subjects for face in subject]
    for index, face in enumerate(faces):
        write_image(Path(f"images/{index:02d}.png"), face.pixels)
    predicted_gaze = parse_gaze(run_predict("images --model", pose_run.folder))
    true_gaze = np.array([face.gaze for face in faces])
    constant_error = lgdata.angular_error(true_gaze.mean(axis=0), true_gaze).mean()
    assert lgdata.angular_error(predicted_gaze, true_gaze).mean() < 0.7 * constant_error


def test_null_in_column_that_network_cannot_take_is_named(pose_run, splits):
    rows = splits["test"][:4]
    rows["head_yaw"][1] = None
    with pytest.raises(lgdata.LgdataError, match="'head_yaw' is null in 1 of 4 rows"):
        pose_run.predict(rows)


def test_null_training_inputs_reach_forward_as_nan(splits):
    table = splits["train"].to_pandas()
    table["openness"] = [[1.0, None if index % 10 == 0 else 0.5] for index in range(len(table))]
    with pytest.raises(lgdata.LgdataError, match=r"'openness' is null .* torch\.nan_to_num"):
        lgdata.train(OpennessNetwork, table, "run")
    run = lgdata.train(OpennessNetwork, table, "run", epochs=1, replace_nan=True)
    assert sum(run.rows.values()) == len(table)
    assert np.isfinite(run.predict(table)).all()


@pytest.mark.parametrize("model", [partial(nn.Linear, 5, 3), "xgboost"], ids=["module", "trees"])
def test_custom_number_boolean_and_list_columns_are_concatenated(splits, model):
    table = splits["train"].to_pandas()
    table["embedding"] = table["gaze"]
    table["offset"] = 1
    table["glasses"] = table.index % 2 == 0
    options = {"columns": "offset,embedding,glasses", "epochs": 30, "learning_rate": 0.1}
    run = open_without_class(lgdata.train(model, table, "run", threads=1, **options))
    assert run.features.width == 5
    assert lgdata.angular_error(run.predict(table), np.stack(table["gaze"])).mean() < 3


def test_linear_features_of_any_column_open_without_definition(synthetic_dataset):
    def compute_pairs(columns):
        pose = 448 * np.stack([columns["head_pitch"], columns["head_yaw"]], axis=1)
        return np.stack([columns["mesh"][:, 468, :2] - columns["mesh"][:, 33, :2], pose], axis=1)

    features = lgdata.Features(compute_pairs, {"face": 2}, {}, ("mesh", "head_pitch", "head_yaw"))
    model = lgdata.Model("pairs", features=lambda _: features, module=lambda: nn.Linear(4, 3))
    run = open_without_class(lgdata.train(model, synthetic_dataset, "run", epochs=1))
    result = lgdata.evaluate(run, synthetic_dataset, "validation")
    assert result.mean == pytest.approx(run.validation_error, abs=0.01)


def test_frozen_layers_and_users_instance_do_not_change(synthetic_dataset):
    network = PoseNetwork()
    network.body.requires_grad_(False)
    initial = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    trained = lgdata.train(network, synthetic_dataset, "run", epochs=1).load_weights()
    changed_names = {name for name in initial if not torch.equal(initial[name], trained[name])}
    assert changed_names == {"head.weight", "head.bias"}
    torch.testing.assert_close(dict(network.state_dict()), initial, rtol=0, atol=0)


def test_freeze_flag_keeps_layers_of_initial_run(synthetic_dataset, get_trained_run):
    initial_directory = get_trained_run("siamese")
    command = "train siamese --out run --epochs 1 --freeze left,right --init"
    run_cli(command, initial_directory, synthetic_dataset)
    initial = lgdata.load_run(initial_directory).load_weights()
    trained = lgdata.load_run("run").load_weights()
    changed_names = [name for name in initial if not torch.equal(initial[name], trained[name])]
    assert {name.partition(".")[0] for name in changed_names} == {"fusion"}


def test_augmentation_loss_optimizer_scheduler_and_threads_are_used(synthetic_dataset):
    thread_counts = set()

    def compute_loss(output, gaze, target_y=0.0):
        thread_counts.add(torch.get_num_threads())
        return (output - gaze - torch.tensor([0, target_y, 0])).square().mean()

    run = lgdata.train(
        build_linear,
        synthetic_dataset,
        "run",
        augment=lambda inputs, gaze: (inputs, torch.tensor([1.0, 0, 0]).expand_as(gaze)),
        loss=compute_loss,
        optimizer=torch.optim.SGD,
        scheduler=partial(lr_scheduler.StepLR, step_size=2),
        threads=2,
        epochs=4,
        learning_rate=0.1,
        momentum=0.5,
        gamma=0.5,
        target_y=1,
    )
    assert [epoch.learning_rate for epoch in run.curve] == [0.1, 0.1, 0.05, 0.05]
    assert thread_counts == {2}
    gaze = run.predict(datasets.load_dataset(str(synthetic_dataset), split="test"))
    assert lgdata.angular_error(gaze, np.array([1.0, 1, 0])).mean() < 5


SCRIPT = """
import logging, sys, time
from pathlib import Path
import torch, lgdata
from torch import nn

class Network(nn.Sequential):
    def __init__(self):
        super().__init__(nn.BatchNorm1d(40), nn.Dropout(0.1), nn.Linear(40, 3))

def create_optimizer(module):
    groups = [{"params": module[0].parameters(), "lr": 0.1}, {"params": module[2].parameters()}]
    return torch.optim.Adam(groups)

def block_after_checkpoint(inputs, gaze):
    if Path("block").exists() and any(Path().rglob("*.checkpoint")):
        Path("blocked").touch()
        time.sleep(300)
    return inputs, gaze

def create_scheduler(optimizer, total_steps):
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, [0.1, 0.01], total_steps)

model = lgdata.Model(
    "script", module=Network, optimizer=create_optimizer, scheduler=create_scheduler,
    augment=block_after_checkpoint,
)
logging.basicConfig(level=logging.INFO)
for directory in sys.argv[2:]:
    lgdata.train(model, sys.argv[1], directory, epochs=3)
"""


def test_script_resumes_after_kill_with_identical_weights(synthetic_dataset):
    Path("script.py").write_text(SCRIPT)
    Path("block").touch()
    command = [sys.executable, "script.py", synthetic_dataset, "resumed", "whole"]
    with subprocess.Popen(command) as process:
        try:
            wait_until(Path("blocked").exists, process)
        finally:
            process.kill()
    Path("block").unlink()
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert stderr.count("Resuming") == 1
    resumed, whole = map(lgdata.load_run, ["resumed", "whole"])
    assert resumed.curve == whole.curve
    assert resumed.files["weights.safetensors"] == whole.files["weights.safetensors"]


def test_seeds_of_one_instance_differ_with_a_warning(synthetic_dataset, caplog):
    with caplog.at_level(logging.WARNING):
        options = {"seeds": 2, "epochs": 1, "repeats": 1}
        lgdata.reproduce(synthetic_dataset, "out", models=[nn.Linear(40, 3)], **options)
    assert "Pass its class" in caplog.text
    runs = [lgdata.load_run(path.parent) for path in Path("out").glob("runs/*/*/run.json")]
    assert len({run.files["weights.safetensors"] for run in runs}) == 2


def test_lazy_instance_keeps_training_after_early_export(synthetic_dataset, monkeypatch):
    monkeypatch.setattr(torch_trainer, "_EARLY_EXPORT_SECONDS", 0)
    run = lgdata.train(nn.LazyLinear(3), synthetic_dataset, "run", epochs=2)
    assert run.parameters == 123
    assert run.curve[1].train < run.curve[0].train


def test_builtin_network_with_custom_loss_reopens_as_builtin(synthetic_dataset):
    run = lgdata.train("siamese", synthetic_dataset, "run", epochs=1, loss=nn.L1Loss())
    reopened = open_without_class(run)
    assert reopened.custom_model
    assert "relative position" in reopened.features.groups
    assert reopened.torch_module().state_dict().keys() == run.load_weights().keys()


def test_long_training_fails_after_first_epoch_if_export_fails(synthetic_dataset):
    network = LambdaNetwork(lambda gaze: gaze if gaze.sum().item() > 0 else -gaze)
    with pytest.raises(lgdata.LgdataError, match="cannot be exported"):
        lgdata.train(network, synthetic_dataset, "run", epochs=1_000_000)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (build_linear, {"columns": ["gaze"]}, "'gaze' is a gaze label"),
        (build_linear, {"columns": ["landmarks", "source_gaze_yaw"]}, "is a gaze label"),
        ("xgboost", {"columns": ["pitch"]}, "is a gaze label"),
        (build_linear, {"columns": ["subject"]}, "'subject' .* should have numbers"),
        (build_linear, {"columns": ["head_rol"]}, "no column 'head_rol'"),
        (build_linear, {"columns": ["mesh"]}, r"on inputs of shape \(2, 1434\), raised Runtime"),
        (PoseNetwork, {"columns": ["mesh", "head_yaw"]}, "'head_pitch' .* would receive"),
        (PoseNetwork, {"widht": 3}, "`widht` does not apply .* width"),
        (PoseNetwork, {"width": object()}, "'width' should be a finite number"),
        (PoseNetwork, {"freeze": "bdy"}, "top-level layers are: body, head"),
        (PoseNetwork, {"freeze": "body,head"}, "no trainable parameter"),
        (PoseNetwork, {"threads": 0}, "`threads` should be from 1"),
        (PoseNetwork, {"augment": lambda inputs, gaze: inputs}, r"return \(inputs, gaze\)"),
        (PoseNetwork, {"augment": lambda inputs, gaze: (inputs, gaze[:1])}, "gaze of shape"),
        (PoseNetwork, {"loss": lambda output, gaze: output - gaze}, "return a scalar"),
        (PoseNetwork, {"loss": lambda output, gaze: output.log().sum()}, "nan before any weight"),
        (PoseNetwork, {"optimizer": torch.optim.SGD, "learning_rate": 1e30}, "diverged"),
        (PoseNetwork, {"optimizer": lambda p: torch.optim.SGD(p), "learning_rate": 1}, "not apply"),
        (PoseNetwork, {"scheduler": lr_scheduler.StepLR}, "'step_size' with no default"),
        ("xgboost", {"loss": nn.L1Loss()}, "`loss` applies only to a network"),
        (lambda: nn.Linear(40, 2), {}, r"shape \(2, 3\), and returned the shape \(2, 2\)"),
        (lambda: 3, {}, "should return a torch.nn.Module"),
        (LambdaNetwork(lambda gaze: 1 / 0), {}, "forward.* raised ZeroDivisionError"),
    ],
)
def test_invalid_definition_is_explained_and_saves_no_run(
    synthetic_dataset, model, options, message
):
    with pytest.raises(lgdata.LgdataError, match=message):
        lgdata.train(model, synthetic_dataset, "run", **options)
    assert not Path("run/run.json").exists()


@pytest.mark.parametrize("name", ["Model", "Features", "Hyperparameters"])
def test_docstring_explains_every_field(name):
    documented_class = getattr(lgdata, name)
    documented_names = re.findall(r"^    (\w+): \S", documented_class.__doc__, re.M)
    field_names = [field.name for field in dataclasses.fields(documented_class)]
    assert sorted(documented_names) == sorted(field_names)


@pytest.mark.parametrize(("width", "expected_thread_count"), [(8, 1), (1024, 2)])
def test_only_a_large_module_trains_on_several_threads(
    synthetic_dataset, width, expected_thread_count
):
    thread_counts = set()

    def record_thread_count(inputs, gaze):
        thread_counts.add(torch.get_num_threads())
        return inputs, gaze

    network = nn.Sequential(nn.Linear(40, width), nn.Linear(width, width), nn.Linear(width, 3))
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        lgdata.train(network, synthetic_dataset, "run", epochs=1, augment=record_thread_count)
    finally:
        torch.set_num_threads(previous_thread_count)
    assert thread_counts == {expected_thread_count}
