"""`lgdata evaluate`: the angular error of one candidate on one dataset."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from lgdata.baselines.data import (
    DatasetLike,
    DatasetNames,
    LoadedDataset,
    open_dataset,
    open_datasets,
)
from lgdata.baselines.evaluation.evaluation_result import (
    Evaluation,
    GroupError,
    draw_calibration,
    draw_evaluation,
)
from lgdata.baselines.evaluation.few_shot import (
    DEFAULT_DRAW_COUNT,
    calibrate_predictions,
    compute_calibration_curve,
    parse_sample_counts,
)
from lgdata.baselines.evaluation.frames import Frame
from lgdata.baselines.evaluation.groups import assign_groups
from lgdata.baselines.evaluation.intervals import compute_jackknife_interval
from lgdata.baselines.evaluation.report import attach_row_table
from lgdata.baselines.evaluation.report_files import (
    ROWS_FILE,
    build_row_table,
    get_figure_paths,
    remove_stale_figure,
    resolve_report_paths,
    write_report_tables,
    write_row_table,
)
from lgdata.baselines.evaluation.report_key import compute_report_key
from lgdata.baselines.evaluation.scoring import (
    Candidate,
    ScoredPredictions,
    check_frame,
    get_baseline_gaze,
    get_training_recipe,
    open_candidate,
    score_candidate,
)
from lgdata.baselines.evaluation.selection import RowSelection, compute_retention, select_rows
from lgdata.geometry.directions import angular_error
from lgdata.io.outputs import reserve_outputs, resolve_output_path

_ANGLE_BIN_EDGES_DEG = (0, 15, 30, 45, 60, 90, 180)
_GAZE_AT_CAMERA = np.array([0, 0, -1])
_REPORT_STEM = "evaluation"
_CURVE_STEM = "calibration"


def evaluate(
    run: Candidate,
    dataset: DatasetLike,
    split: str | None = None,
    *,
    filter: str | None = None,
    group_by: str | None = None,
    bins: Sequence[float] | None = None,
    frame: Frame = "normalised",
    calibrate: int | Sequence[int] = 0,
    draws: int | None = None,
    seed: int = 0,
    out: Path | str | None = None,
    predictions: Path | str | None = None,
    crops: DatasetNames | None = None,
    overwrite: bool = False,
) -> Evaluation:
    """Score a model on a dataset.

    Args:
        run: A run as for `load_run`, an object with `predict`, or predictions: a CSV file, a table
            with `id` and the same gaze columns, or an (n, 3) array in the order of the split.
        dataset: A directory, a Hub id or an in-memory table. Without `:CONFIG`, a run is scored on
            the config of its own recipe if there is one, and anything else on the default config.
        split: A split, or `"all"`. By default the test split, minus a run's training subjects.
            A run is scored on every row of a dataset that does not overlap its training data.
        filter: An SQL condition on the dataset's columns, such as `"abs(head_yaw_deg) < 30"`.
            Stored angles are in radians, and each has a counterpart that ends in `_deg`.
        group_by: A column or an SQL expression, for the error of each of its values or bins.
        bins: The increasing bin edges for `group_by`, in degrees for an angle. By default, round
            edges that cover the values.
        frame: The frame of given predictions: the `"normalised"` camera, the `"camera"` of the
            source's images, or a camera that points along the `"ray"` to the face.
        calibrate: The number of random rows per subject on which to fit a calibration. The
            remaining rows are scored. A list such as `[0, 1, 3, 9]` instead adds a
            `calibration_curve` to the uncalibrated result.
        draws: How often a curve draws its calibration rows. The default is 10.
        seed: The random seed that selects the calibration rows.
        out: A directory for `evaluation.md`, `.tex`, `.json`, `.png` and `.pdf`, `rows.csv`, and
            for a curve `calibration.png` and `.pdf`.
        predictions: An output CSV file for each row's prediction, error and ground truth.
        crops: The output of `crops` for `dataset`, for resnet18.
        overwrite: Replace output files that this call would not generate again.
    """
    sample_counts = parse_sample_counts(calibrate, draws)
    candidate = open_candidate(run)
    check_frame(frame, [candidate])
    input_paths = [candidate] if isinstance(candidate, Path) else []
    figure_stems = (
        [_REPORT_STEM, _CURVE_STEM] if isinstance(sample_counts, list) else [_REPORT_STEM]
    )
    report_paths = resolve_report_paths(out, _REPORT_STEM, figure_stems, input_paths)
    csv_paths = [report_paths[ROWS_FILE]] if report_paths else []
    if predictions:
        csv_paths.append(resolve_output_path(predictions, inputs=input_paths, allow_stream=True))
    loaded_dataset = open_dataset(dataset, get_training_recipe(candidate))
    crop_datasets = open_datasets(crops)
    selection = select_rows(loaded_dataset, [candidate], split, filter)
    selected_groups = assign_groups(loaded_dataset, selection.mask, group_by, bins)
    cache_key = None
    if csv_paths:
        options = (selection, selected_groups, frame, sample_counts, draws, seed)
        cache_key = compute_report_key([candidate], [loaded_dataset, *crop_datasets], *options)
    with reserve_outputs([*report_paths.values(), *csv_paths], cache_key, overwrite=overwrite):
        scored = score_candidate(candidate, loaded_dataset, selection, crop_datasets, frame)
        scored, calibration_fields = _apply_calibration(scored, sample_counts, draws, seed)
        result = summarize_evaluation(scored, loaded_dataset, selection)
        groups = None
        if selected_groups:
            groups = selected_groups.take_rows(scored.rows.row_indices)
            subject_indices = scored.rows.index_subject_groups()[1]
            summaries = groups.summarize_errors(scored.stack_errors(), subject_indices)
            result = replace(result, group_by=groups.column, groups=summaries)
        row_table = build_row_table(scored, groups)
        result = replace(result, frame=frame, **calibration_fields)
        attach_row_table(result, row_table)
        for path in csv_paths:
            write_row_table(path, row_table)
        if report_paths:
            _write_report(report_paths, result)
    return result


def summarize_evaluation(
    scored: ScoredPredictions,
    dataset: LoadedDataset,
    selection: RowSelection,
) -> Evaluation:
    """Compute the error statistics of `scored`, which has rows of `dataset` in `selection`."""
    rows = scored.rows
    errors = scored.angular_errors
    overlap = selection.overlap
    group_names, group_indices = rows.index_subject_groups()
    bin_names = [f"{low} to {high}" for low, high in pairwise(_ANGLE_BIN_EDGES_DEG)]
    bin_indices = np.digitize(angular_error(_GAZE_AT_CAMERA, rows.gaze), _ANGLE_BIN_EDGES_DEG[1:-1])
    pitch, yaw = scored.axis_errors.mean(axis=0).tolist()
    return Evaluation(
        model=scored.name,
        dataset=dataset.display_name,
        split=selection.split,
        mean=float(errors.mean()),
        std=float(errors.std()),
        median=float(np.median(errors)),
        count=len(errors),
        interval=compute_jackknife_interval(errors, group_indices),
        pitch=pitch,
        yaw=yaw,
        baseline=float(angular_error(get_baseline_gaze(scored, dataset), rows.gaze).mean()),
        retention=compute_retention(dataset, selection),
        uncalibrated=None,
        trained_on=int(overlap.is_seen_row[rows.row_indices].sum()) if overlap else None,
        seen_people=int(overlap.is_seen_subject[rows.row_indices].sum()) if overlap else None,
        left_out=selection.left_out_count,
        missing=scored.missing_count,
        by_angle=_compute_group_errors(bin_names, bin_indices, errors),
        by_subject=_compute_group_errors(group_names, group_indices, errors),
        has_subject_groups=dataset.has_subject_groups,
        recipe_mismatch=scored.recipe_mismatch,
        config=dataset.config_name,
        filter=selection.filter,
    )


def _apply_calibration(
    scored: ScoredPredictions, sample_counts: int | list[int], draw_count: int | None, seed: int
) -> tuple[ScoredPredictions, dict[str, Any]]:
    """Return the predictions to summarize, and the calibration's fields of `Evaluation`."""
    if isinstance(sample_counts, list):
        draw_count = draw_count or DEFAULT_DRAW_COUNT
        curve = compute_calibration_curve(scored, sample_counts, draw_count, seed)
        return scored, {"calibration_curve": curve}
    if not sample_counts:
        return scored, {}
    calibrated, is_held_out = calibrate_predictions(scored, sample_counts, seed)
    uncalibrated_error = float(scored.angular_errors[is_held_out].mean())
    return calibrated, {"uncalibrated": uncalibrated_error, "calibration_samples": sample_counts}


def _compute_group_errors(
    group_names: list[str], group_indices: np.ndarray, errors: np.ndarray
) -> dict[str, GroupError]:
    """Return the mean of (n,) `errors` for each of `group_names` that has a row."""
    counts = np.bincount(group_indices).tolist()
    sums = np.bincount(group_indices, errors).tolist()
    return {
        name: GroupError(count, error_sum / count)
        for name, count, error_sum in zip(group_names, counts, sums, strict=False)
        if count
    }


def _write_report(output_paths: dict[str, Path], result: Evaluation) -> None:
    write_report_tables(output_paths, _REPORT_STEM, result, result.build_tables())
    draw_evaluation(get_figure_paths(output_paths, _REPORT_STEM), result)
    if result.calibration_curve:
        figure_paths = get_figure_paths(output_paths, _CURVE_STEM)
        draw_calibration(figure_paths, result, result.calibration_curve)
    else:
        remove_stale_figure(output_paths, _CURVE_STEM)
