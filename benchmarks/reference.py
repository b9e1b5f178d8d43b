"""Unoptimized reference implementations, as a typical research script would have them.

Run one as `python -m benchmarks.reference FUNCTION ARGUMENT...`. Imports are local, so that a
job's start-up time counts as lgdata's does. Jobs that need MediaPipe are in `reference_mediapipe`.
"""

import sys
import time
from pathlib import Path

import numpy as np

_GAZE_COLUMNS = ["gaze_x", "gaze_y", "gaze_z"]


def convert_csv(csv_path, output_path):
    import pandas as pd

    table = pd.read_csv(csv_path, sep=";").drop_duplicates(["subject", "camera", "image_path"])
    table.to_parquet(output_path)


def verify_dataset(dataset):
    import hashlib

    import pandas as pd

    paths = sorted(Path(dataset).glob("data/*.parquet"))
    print([hashlib.sha256(path.read_bytes()).hexdigest() for path in paths])
    table = pd.concat(pd.read_parquet(path) for path in paths)
    print(table["id"].is_unique, np.allclose(np.linalg.norm(np.stack(table["gaze"]), axis=1), 1))


def upload_dataset(dataset, repo_id):
    from huggingface_hub import create_repo, upload_folder

    create_repo(repo_id, repo_type="dataset", private=True)
    upload_folder(repo_id=repo_id, folder_path=dataset, repo_type="dataset")


def train_plain_loop(dataset, model_name, epoch_count):
    """Train `model_name` with its paper defaults, in a plain loop over tensors in memory.

    Returns:
        The time at the end of each epoch with its validation, and the validation errors in degrees.
    """
    import torch
    from datasets import load_dataset

    from lgdata.baselines.models.registry import find_model

    model = find_model(model_name)
    defaults = model.schedules[0]
    features = model.build_features(defaults)
    network = model.build_network(features, defaults)
    splits = load_dataset(dataset).with_format("numpy")
    tensors = {}
    for split in ("train", "validation"):
        columns = splits[split][:]
        tensors[split] = (torch.tensor(features.of(columns)), torch.tensor(columns["gaze"]))

    def compute_loss(inputs, gaze):
        cosines = torch.cosine_similarity(network(*features.split(inputs)), gaze)
        return cosines.clamp(-1 + 1e-7, 1 - 1e-7).acos().mean()

    optimizer = torch.optim.AdamW(
        network.parameters(), defaults.learning_rate, weight_decay=defaults.weight_decay
    )
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
        optimizer, factor=0.5, patience=defaults.plateau_patience
    )
    inputs, gaze = tensors["train"]
    end_times = []
    errors = []
    for _ in range(epoch_count):
        network.train()
        for indices in torch.randperm(len(inputs)).split(defaults.batch_size):
            if len(indices) > 1:
                optimizer.zero_grad()
                compute_loss(inputs[indices], gaze[indices]).backward()
                optimizer.step()
        network.eval()
        with torch.no_grad():
            errors.append(compute_loss(*tensors["validation"]).rad2deg().item())
        scheduler.step(errors[-1])
        end_times.append(time.perf_counter())
    return end_times, errors


def _prepare_evaluation(run_directory, dataset, split):
    """Return the inputs of `split`, a function from inputs to errors, the features and columns."""
    import torch
    from datasets import load_dataset

    from lgdata import load_run

    run = load_run(run_directory)
    columns = load_dataset(dataset, split=split).with_format("numpy")[:]
    true_gaze = torch.tensor(columns["gaze"])
    if run.task.model == "xgboost":
        import xgboost

        booster = xgboost.Booster(model_file=run.folder / "model.ubj")

        def predict_gaze(inputs):
            return torch.tensor(booster.predict(xgboost.DMatrix(inputs.numpy())))
    else:
        network = run.torch_module()

        def predict_gaze(inputs):
            return network(*run.features.split(inputs))

    @torch.no_grad()
    def compute_errors(inputs):
        return torch.cosine_similarity(predict_gaze(inputs), true_gaze).clamp(-1, 1).acos().numpy()

    return torch.tensor(run.features.of(columns)), compute_errors, run.features, columns


def evaluate_run(run_directory, dataset):
    inputs, compute_errors, *_ = _prepare_evaluation(run_directory, dataset, "test")
    print(compute_errors(inputs).mean())


def compare_predictions(run_directory, dataset, csv_path):
    """Join the predictions in `csv_path` by id, and bootstrap the difference over subjects."""
    import pandas as pd

    inputs, compute_errors, _, columns = _prepare_evaluation(run_directory, dataset, "test")
    csv_gaze = pd.read_csv(csv_path, index_col="id").loc[columns["id"], _GAZE_COLUMNS]
    csv_errors = np.arccos((csv_gaze * columns["gaze"]).sum(axis=1).clip(-1, 1))
    subject_differences = (compute_errors(inputs) - csv_errors).groupby(columns["subject"]).mean()
    means = [subject_differences.sample(frac=1, replace=True).mean() for _ in range(2000)]
    print(np.percentile(means, [2.5, 97.5]))


def compute_importance(run_directory, dataset, repeats):
    """Permute each feature group `repeats` times, with a full forward pass for each permutation."""
    inputs, compute_errors, features, _ = _prepare_evaluation(run_directory, dataset, "validation")
    for point_indices in features.groups.values():
        column_indices = [2 * index + axis for index in point_indices for axis in (0, 1)]
        for _ in range(int(repeats)):
            permuted = inputs.clone()
            permuted[:, column_indices] = inputs[np.random.permutation(len(inputs))][
                :, column_indices
            ]
            compute_errors(permuted).mean()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
