"""`train-eyes` on tiny inputs."""

import re
from pathlib import Path

from lgdata.detect.eyes.network import needs_visibility_checks
from lgdata.detect.model_files import fetch_models
from lgdata.io.images import write_image
from lgdata.testing import drawn_face
from tests.helpers import (
    SAMPLE_IMAGE_PATH,
    compute_checksums,
    copy_directory,
    run_cli,
    run_cli_expecting_error,
)


def interrupt_on_third_update(progress_bar, *_):
    progress_bar.n += 1
    if progress_bar.n == 3:
        raise KeyboardInterrupt


def corrupt_file(path):
    content = bytearray(path.read_bytes())
    offset = len(content) // 2
    content[offset : offset + 4096] = bytes(4096)
    path.write_bytes(content)


def test_resumed_training_gives_identical_network_that_build_uses(get_built_source, monkeypatch):
    monkeypatch.setenv("LGDATA_MODELS", str(copy_directory(fetch_models(), "models")))
    for subject_index in range(2):
        write_image(
            Path(f"portraits/{subject_index}.jpg"), drawn_face(subject_index, size=500).pixels
        )
    snapshot_directory = SAMPLE_IMAGE_PATH.parent
    command = f"train-eyes portraits {snapshot_directory} --faces 40 --steps 6 --device cpu --out"
    network_id = re.search(r"--eyes (\w+)", run_cli(command, "uninterrupted").stdout)[1]

    with monkeypatch.context() as patch:
        patch.setattr("lgdata.eye_training.trainer._CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr("tqdm.tqdm.update", interrupt_on_third_update)
        assert "Interrupted" in run_cli_expecting_error(command, "resumed")
    assert list(Path("resumed").glob("*/*.checkpoint"))
    assert network_id in run_cli(command, "resumed").stdout

    assert not needs_visibility_checks(network_id)

    # A corrupt checkpoint or stage file is recomputed.
    expected_checksums = compute_checksums("resumed")
    for pattern in ("*.checkpoint", "annotating-*.npy", "cropping-*.npz", "rendering-*.npy"):
        corrupt_file(max(Path("resumed/work").glob(pattern), key=lambda path: path.stat().st_size))
    assert "is corrupt" in run_cli(command, "resumed").stderr
    assert compute_checksums("resumed") == expected_checksums

    # After six steps the network detects no eye, which shows that the build uses it.
    root = get_built_source("gazegene").root
    build_command = "build gazegene --recipe refined --eyes"
    assert "No sample was kept" in run_cli_expecting_error(
        build_command, network_id, "--root", root
    )
    assert "eyes-abc.onnx" in run_cli_expecting_error(build_command, "abc", "--root", root)
