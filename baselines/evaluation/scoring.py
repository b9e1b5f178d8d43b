"""One candidate's predictions and errors on the selected rows.

A candidate is a run, predictions in a CSV file or in memory, or a fitted object that has `predict`.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from lgdata.annotations.label_checks import find_label_errors
from lgdata.baselines.data import LoadedDataset, find_crop_dataset
from lgdata.baselines.evaluation.frames import (
    FRAMES,
    Frame,
    convert_to_normalized_frame,
    warn_if_other_frame_fits,
)
from lgdata.baselines.evaluation.prediction_table import (
    DEFAULT_NAME,
    Predictions,
    PredictionTable,
    convert_predictions,
    is_in_memory_predictions,
)
from lgdata.baselines.evaluation.predictions_csv import (
    MAX_LISTED_IDS,
    has_direction,
    make_source_error,
    read_predictions,
)
from lgdata.baselines.evaluation.recipe_mismatch import RecipeMismatch, check_recipe
from lgdata.baselines.evaluation.selection import RowSelection
from lgdata.baselines.feature_table import FeatureTable
from lgdata.baselines.models.definition import Estimator
from lgdata.baselines.models.features import build_global_features
from lgdata.baselines.runs import Run, load_run
from lgdata.errors import Argument, FileError, LgdataError, format_list
from lgdata.geometry.directions import angular_error, normalize_vectors, vectors_to_angles
from lgdata.recipes import Recipe

log = logging.getLogger(__name__)

type Candidate = Run | Path | str | Estimator | Predictions
type OpenCandidate = Run | Path | Estimator | PredictionTable


@dataclass(frozen=True)
class ScoredPredictions:
    name: str
    rows: FeatureTable
    #: Called lazily, since a comparison may drop rows first.
    predict_gaze: Callable[[FeatureTable], np.ndarray]
    run: Run | None = None
    recipe_mismatch: RecipeMismatch | None = None
    missing_count: int = 0  # Selected rows for which a file has no prediction.

    def filter_rows(self, mask: np.ndarray) -> ScoredPredictions:
        return replace(self, rows=self.rows.filter_rows(mask))

    @cached_property
    def predicted_gaze(self) -> np.ndarray:
        """(n, 3) unit vectors."""
        gaze = self.predict_gaze(self.rows)
        check_predictions(self.name, gaze, self.rows)
        return normalize_vectors(gaze)

    @cached_property
    def angular_errors(self) -> np.ndarray:
        """(n,) degrees."""
        return angular_error(self.predicted_gaze, self.rows.gaze)

    @cached_property
    def axis_errors(self) -> np.ndarray:
        """(n, 2) absolute pitch and yaw errors in degrees, from 0 to 180."""
        residuals_rad = vectors_to_angles(self.predicted_gaze) - vectors_to_angles(self.rows.gaze)
        return np.abs((np.degrees(residuals_rad) + 180) % 360 - 180)

    def stack_errors(self) -> np.ndarray:
        """Return (n, 3) angular, pitch and yaw errors in degrees."""
        return np.column_stack([self.angular_errors, self.axis_errors])


def open_candidate(candidate: Any, name: str = DEFAULT_NAME) -> OpenCandidate:
    """Load the `Candidate` if it names a run. A returned path is a predictions file.

    `name` is for in-memory predictions, which have none of their own.
    """
    if not isinstance(candidate, Path | str):
        # A pandas column is an attribute too, but not a callable one.
        if callable(getattr(candidate, "predict", None)):
            return candidate
        if is_in_memory_predictions(candidate):
            return convert_predictions(candidate, name)
        raise LgdataError(
            "Expected a run, a CSV file, a table or array of predictions, or an object with "
            f"predict, not {candidate!r}."
        )
    path = Path(candidate).expanduser()
    if path.is_file():
        return path
    if path.suffix.lower() in (".csv", ".tsv") and not path.exists():
        raise FileError(path, "no such file")
    return load_run(candidate)


def get_training_recipe(candidate: OpenCandidate) -> Recipe | None:
    """Return the recipe that `candidate` was trained on, which only a run records."""
    return candidate.task.recipe if isinstance(candidate, Run) else None


def score_candidate(
    candidate: OpenCandidate,
    dataset: LoadedDataset,
    selection: RowSelection,
    crops: Sequence[LoadedDataset] = (),
    frame: Frame = "normalised",
) -> ScoredPredictions:
    """Return the predictions of `candidate` for the rows of `dataset` in `selection`.

    `frame` is that of given predictions. A model always predicts in the normalized camera.
    """
    if isinstance(candidate, Run):
        return _score_run(candidate, dataset, selection, crops)
    if isinstance(candidate, Path | PredictionTable):
        return _score_given_predictions(candidate, dataset, selection, frame)
    rows = dataset.extract_features(selection.mask, build_global_features())
    return ScoredPredictions(type(candidate).__name__, rows, partial(_call_estimator, candidate))


def check_frame(frame: object, candidates: Sequence[object]) -> None:
    """Raise unless `frame` is a frame, and applies to at least one of the opened `candidates`."""
    if frame not in FRAMES:
        raise LgdataError(t"{Argument('frame')} is one of: {', '.join(FRAMES)}. Found {frame!r}.")
    if frame != "normalised" and not any(map(is_predictions, candidates)):
        raise LgdataError(
            t"{Argument('frame', frame)} applies to given predictions, such as a CSV file. A run "
            t"or a fitted object always predicts in the normalized frame."
        )


def is_predictions(candidate: object) -> bool:
    """Return True if `candidate`, from `open_candidate`, is predictions and not a model."""
    return isinstance(candidate, Path | PredictionTable)


def get_baseline_gaze(scored: ScoredPredictions, dataset: LoadedDataset) -> np.ndarray:
    """Return the (3,) mean training gaze: that of the run in `scored`, or else of `dataset`."""
    if scored.run and scored.run.mean_gaze:
        return np.array(scored.run.mean_gaze)
    split = "train" if "train" in dataset.splits else "all"
    return dataset.extract_labels(split).gaze.mean(axis=0)


def check_predictions(model_name: str, gaze: np.ndarray, rows: FeatureTable) -> None:
    """Raise unless every vector of `gaze`, of shape (..., len(rows), 3), has a direction."""
    is_invalid = ~has_direction(gaze).reshape(-1, len(rows)).all(axis=0)
    if is_invalid.any():
        raise LgdataError(
            f"{model_name} predicts a zero or non-finite gaze vector for {is_invalid.sum():,} of "
            f"{len(rows):,} rows, such as {rows.ids.filter(is_invalid)[0]}."
        )


def create_run_predictor(run: Run) -> Callable[[FeatureTable], np.ndarray]:
    """Return a function from a table of the features of `run` to (n, 3) gaze vectors."""
    return lambda rows: run.regressor(rows.features)


def extract_run_features(
    run: Run,
    dataset: LoadedDataset,
    split_or_mask: str | np.ndarray,
    crops: Sequence[LoadedDataset],
) -> FeatureTable:
    """Return the inputs of `run` for rows of `dataset`. An image model reads them from `crops`."""
    if run.features.is_image_input:
        dataset = find_crop_dataset(dataset, crops)
    return dataset.extract_features(split_or_mask, run.features, run.task.hyperparameters.side)


def _call_estimator(estimator: Estimator, rows: FeatureTable) -> np.ndarray:
    """Return the (n, 3) output of `estimator`. `check_predictions` reports bad values by row id."""
    gaze = np.asarray(estimator.predict(rows.features), float)
    if gaze.shape != (len(rows), 3):
        raise LgdataError(
            f"{type(estimator).__name__}.predict returned the shape {gaze.shape}. "
            f"Expected ({len(rows)}, 3)."
        )
    return gaze


def _score_run(
    run: Run, dataset: LoadedDataset, selection: RowSelection, crops: Sequence[LoadedDataset]
) -> ScoredPredictions:
    rows = extract_run_features(run, dataset, selection.mask, crops)
    mismatch = check_recipe(run, dataset)
    return ScoredPredictions(run.task.model, rows, create_run_predictor(run), run, mismatch)


def _score_given_predictions(
    source: Path | PredictionTable, dataset: LoadedDataset, selection: RowSelection, frame: Frame
) -> ScoredPredictions:
    predicted_gaze = read_predictions(source, dataset, selection.requested_split)
    has_prediction = np.isfinite(predicted_gaze[:, 0])
    rows = dataset.extract_labels(selection.mask)
    is_predicted = has_prediction[rows.row_indices]
    if not is_predicted.any():
        condition = f" where {selection.filter}" if selection.filter else ""
        raise make_source_error(
            source,
            t"has no prediction for the {selection.split} rows of {dataset.label}{condition}. "
            t"Its predictions by split: {_format_coverage(dataset, has_prediction)}. "
            t"To score another split, pass {Argument('split')}.",
        )
    missing_count = int((~is_predicted).sum())
    if missing_count:
        log.warning(
            "%s has no prediction for %d %s rows:%s",
            source,
            missing_count,
            selection.split,
            format_list(rows.ids.filter(~is_predicted).to_pylist(), MAX_LISTED_IDS),
        )
    rows = rows.filter_rows(is_predicted)
    given_gaze = predicted_gaze[rows.row_indices]
    predicted_gaze[rows.row_indices] = convert_to_normalized_frame(
        given_gaze, frame, dataset, rows.row_indices
    )
    warn_if_other_frame_fits(source, given_gaze, frame, dataset, rows)
    # The label check finds flipped or swapped axes. Here the ground truth is its reference.
    convention_errors = find_label_errors(
        predicted_gaze[rows.row_indices], normalize_vectors(rows.gaze)[:, :2], rows.index_subjects()
    )
    for message in convention_errors:
        log.warning("%s: %s", source, message.replace("labels", "predictions"))
    return ScoredPredictions(
        source.stem if isinstance(source, Path) else source.name,
        rows,
        lambda subset: predicted_gaze[subset.row_indices],
        missing_count=missing_count,
    )


def _format_coverage(dataset: LoadedDataset, has_prediction: np.ndarray) -> str:
    return ", ".join(
        f"{split} {has_prediction[span].sum():,}" for split, span in dataset.splits.items()
    )
