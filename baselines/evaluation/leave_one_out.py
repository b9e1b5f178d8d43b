"""Scoring the leave-one-subject-out runs of `reproduce`."""

import numpy as np

from lgdata.baselines.evaluation.cross_evaluation import ScoringTarget, is_partial
from lgdata.baselines.evaluation.result_records import ErrorSummary, TrainTestResult
from lgdata.baselines.evaluation.scoring import (
    ScoredPredictions,
    create_run_predictor,
    extract_run_features,
)
from lgdata.baselines.evaluation.selection import compute_retention
from lgdata.baselines.feature_table import FeatureTable
from lgdata.baselines.runs import Run
from lgdata.baselines.warning_labels import label_warnings
from lgdata.geometry.directions import angular_error


def score_leave_one_out(target: ScoringTarget, runs: dict[str, list[list[Run]]]) -> TrainTestResult:
    """Score `runs`, indexed by model name, seed and fold, on the held-out subjects of `target`."""
    dataset = target.dataset
    result = TrainTestResult(
        trained_on=target.name,
        tested_on=target.name,
        partial=is_partial(dataset),
        paper={},
        split="all",
        retention=compute_retention(dataset, target.all_rows),
        has_subject_groups=dataset.has_subject_groups,
    )
    tables = {}
    for model_name, runs_by_seed in runs.items():
        with label_warnings(f"{model_name}, leave-one-out on {target.name}"):
            rows = extract_run_features(runs_by_seed[0][0], dataset, "all", target.crops)
        tables[model_name] = rows
    row_indices = np.concatenate([rows.row_indices for rows in tables.values()])
    is_common = np.bincount(row_indices, minlength=len(dataset.table)) == len(tables)
    is_common &= target.all_rows.mask
    for model_name, rows in tables.items():
        _, folds = rows.index_subject_groups()
        is_scored = is_common[rows.row_indices]
        seed_errors = []
        for fold_runs in runs[model_name]:
            fold_means = [
                _compute_mean_errors(
                    model_name, fold_runs[fold], rows.filter_rows(is_scored & (folds == fold))
                )
                for fold in np.unique(folds[is_scored])
            ]
            error, pitch, yaw, result.baseline = np.mean(fold_means, axis=0).tolist()
            fold_std = float(np.std(fold_means, axis=0)[0])
            seed_errors.append(ErrorSummary(error, fold_std, int(is_scored.sum()), pitch, yaw))
        result.ours[model_name] = ErrorSummary.average_over_seeds(seed_errors)
    return result


def _compute_mean_errors(model_name: str, run: Run, rows: FeatureTable) -> np.ndarray:
    """Return the (4,) mean angular, pitch, yaw and baseline errors of `run`, in degrees."""
    scored = ScoredPredictions(model_name, rows, create_run_predictor(run))
    baseline = angular_error(np.array(run.mean_gaze), rows.gaze)
    return np.column_stack([scored.angular_errors, scored.axis_errors, baseline]).mean(axis=0)
