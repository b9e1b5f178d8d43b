"""The compiled training step of the built-in MLPs agrees with torch's own layers."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

import lgdata
from lgdata.baselines.models.registry import find_model
from lgdata.baselines.training import torch_trainer
from lgdata.baselines.training.checkpoints import Checkpoint
from lgdata.baselines.training.compiled_step import CompiledStep, flatten_tensors
from lgdata.baselines.training.forward_pass import ForwardPass
from lgdata.baselines.training.freezing import enter_training_mode, freeze_layers


def compile_step(network, model, hyperparameters, row_count=64):
    features = model.build_features(hyperparameters)
    forward_pass = ForwardPass(model, features, hyperparameters)
    inputs = features.split(torch.randn(row_count, features.width))
    gaze = nn.functional.normalize(torch.randn(row_count, 3))
    flat_weights = flatten_tensors(
        [weight for weight in network.parameters() if weight.requires_grad]
    )
    step = CompiledStep(network, flat_weights, forward_pass, inputs, gaze)
    assert step.is_verified
    return step, flat_weights, inputs, gaze


def test_gradient_and_statistics_match_eager_layers_with_a_frozen_encoder():
    torch.manual_seed(0)
    model = find_model("siamese")
    hyperparameters = replace(model.schedules[0], dropout=0.0)
    network = model.build_network(model.build_features(hyperparameters), hyperparameters)
    freeze_layers(network, ["left"])
    enter_training_mode(network, freeze_all_statistics=False)
    reference = copy.deepcopy(network)
    step, flat_weights, inputs, gaze = compile_step(network, model, hyperparameters)

    loss, _ = step.compute_gradient(inputs, gaze)

    expected_loss = torch.cosine_similarity(reference(*inputs), gaze).acos().mean()
    expected_loss.backward()
    gradients = [weight.grad.flatten() for weight in reference.parameters() if weight.requires_grad]
    torch.testing.assert_close(loss, expected_loss.detach())
    torch.testing.assert_close(flat_weights.grad, torch.cat(gradients))
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_dropout_keeps_its_probability_and_follows_the_seed():
    torch.manual_seed(0)
    model = find_model("holistic")
    network = nn.Sequential(nn.Dropout(0.25), nn.Linear(40, 3))
    step, flat_weights, inputs, gaze = compile_step(network, model, model.schedules[0], 1)

    def draw_masks(seed):
        step.set_seed(seed)
        masks = []
        for _ in range(200):
            step.compute_gradient(inputs, gaze)
            masks.append(flat_weights.grad[:40] == 0)
        return torch.stack(masks)

    assert draw_masks(1).float().mean() == pytest.approx(0.25, abs=0.02)
    assert torch.equal(draw_masks(1), draw_masks(1))
    assert not torch.equal(draw_masks(1), draw_masks(2))


def test_compiled_mirror_with_null_eyeballs_reaches_eager_error(
    refined_dataset, monkeypatch, caplog
):
    options = {"schedule": "fast", "batch_size": 64}
    eager = lgdata.train("mirror", refined_dataset, "eager", **options)
    monkeypatch.setattr(torch_trainer, "_MIN_COMPILED_STEPS", 1)
    compiled = lgdata.train("mirror", refined_dataset, "compiled", **options)
    assert "gradients differ" not in caplog.text
    assert compiled.curve != eager.curve
    assert compiled.validation_error == pytest.approx(eager.validation_error, rel=0.05)


def test_compiled_training_resumes_with_identical_weights(synthetic_dataset, monkeypatch):
    monkeypatch.setattr(torch_trainer, "_MIN_COMPILED_STEPS", 1)
    whole = lgdata.train("holistic", synthetic_dataset, "whole", epochs=2)
    save_state = Checkpoint.save_state

    def interrupt_after_saving(checkpoint, state):
        save_state(checkpoint, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save_state", interrupt_after_saving)
        lgdata.train("holistic", synthetic_dataset, "resumed", epochs=2)
    resumed = lgdata.train("holistic", synthetic_dataset, "resumed", epochs=2)
    assert resumed.files == whole.files
