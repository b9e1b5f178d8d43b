import hashlib
from itertools import islice
from pathlib import Path

import numpy as np

from lgdata.detect.eyes.network import run_eye_network
from lgdata.detect.model_files import find_eye_network_path
from lgdata.eye_training.quantization import quantize_eye_network
from lgdata.geometry.eye_patches import AXIS_SIGNS, compute_patch_transforms, crop_eye_patch
from lgdata.geometry.normalization import normalize_meshes
from lgdata.loaders.synthetic import Synthetic, truth

FLOAT_NETWORK_ID = "17929a3926d6"


def render_eye_patches(face_count):
    loader = Synthetic(Path(), size=400)
    samples = list(islice(loader.samples(next(loader.shards())), face_count))
    meshes = np.array([truth(sample.id).true_mesh()[:, :2] for sample in samples])
    normalized = normalize_meshes(
        np.pad(meshes, ((0, 0), (0, 0), (0, 1))), np.array([sample.camera for sample in samples])
    )
    transforms = compute_patch_transforms(meshes, normalized.warp)
    patches = [
        crop_eye_patch(image_rgb, transform)
        for image_rgb, pair in zip((s.picture() for s in samples), transforms, strict=True)
        for transform in pair
    ]
    return np.array(patches), (normalized.head_direction[:, None, :2] * AXIS_SIGNS).reshape(-1, 2)


def test_quantized_network_agrees_with_float_network_on_other_patches(tmp_path, monkeypatch):
    patches, head_directions = render_eye_patches(32)
    float_content = find_eye_network_path(FLOAT_NETWORK_ID).read_bytes()
    content = quantize_eye_network(float_content, patches[:48], head_directions[:48])
    assert len(content) < 0.6 * len(float_content)
    network_id = hashlib.sha256(content).hexdigest()[:12]
    (tmp_path / f"eyes-{network_id}.onnx").write_bytes(content)
    monkeypatch.setenv("LGDATA_MODELS", str(tmp_path))

    expected = run_eye_network(FLOAT_NETWORK_ID, patches[48:], head_directions[48:])
    output = run_eye_network(network_id, patches[48:], head_directions[48:])
    assert np.linalg.norm(output.landmarks - expected.landmarks, axis=2).mean() < 0.15
    axis_differences = np.linalg.norm(output.optical_axes - expected.optical_axes, axis=1)
    assert np.degrees(axis_differences).mean() < 0.5
