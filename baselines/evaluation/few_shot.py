"""`calibrate`: per-subject calibration on k rows, and the curve of the error over k."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from lgdata.baselines.evaluation.intervals import Estimate, estimate_mean_from_sums
from lgdata.baselines.evaluation.scoring import ScoredPredictions
from lgdata.baselines.models.calibration import Calibration
from lgdata.errors import Argument, LgdataError
from lgdata.geometry.directions import angular_error

DEFAULT_DRAW_COUNT = 10
MAX_DRAW_COUNT = 1000
MAX_CURVE_POINTS = 50


@dataclass(frozen=True)
class CalibrationPoint:
    """The error after calibrating each subject on `samples` rows, in degrees.

    Attributes:
        samples: The number of calibration rows per subject.
        error: The mean angular error, averaged over the draws.
        change: `error` minus the uncalibrated error on the same rows.
        draw_std: The standard deviation of the mean error between draws. None for one draw.
    """

    samples: int
    error: Estimate
    change: Estimate
    draw_std: float | None


@dataclass(frozen=True)
class CalibrationCurve:
    """The error by the number of calibration rows. Within a draw, all points score the same rows.

    Attributes:
        points: One for each number of calibration rows, in increasing order.
        count: The scored rows in each draw.
        subjects: The scored subjects.
        skipped_subjects: Subjects with too few rows for the last point. No point includes them.
        draws: The number of random draws of the calibration rows.
    """

    points: list[CalibrationPoint]
    count: int
    subjects: int
    skipped_subjects: int
    draws: int


@dataclass(frozen=True)
class _Draw:
    """Random calibration rows for each of s subjects, and the m rows that remain for scoring."""

    fit_indices: np.ndarray  # (s, k) in the order in which they are used.
    is_held_out: np.ndarray  # (n,) bool
    subject_indices: np.ndarray  # (m,) into the s subjects, for each held-out row.

    def calibrate_gaze(self, scored: ScoredPredictions, sample_count: int) -> np.ndarray:
        """Return the (m, 3) held-out predictions, calibrated on `sample_count` rows per subject."""
        gaze = scored.predicted_gaze[self.is_held_out]
        if not sample_count:
            return gaze
        indices = self.fit_indices[:, :sample_count]
        fitted = Calibration.fit(scored.predicted_gaze[indices], scored.rows.gaze[indices])
        by_row = Calibration(fitted.offset[self.subject_indices], fitted.gain[self.subject_indices])
        return by_row(gaze)


def parse_sample_counts(calibrate: int | Sequence[int], draws: int | None) -> int | list[int]:
    """Validate `calibrate` and `draws`. Return the number, or the sorted numbers of a curve."""
    is_curve = np.ndim(calibrate) == 1
    counts = list(calibrate) if is_curve else [calibrate]  # type: ignore[arg-type]
    for count in counts:
        if not isinstance(count, Integral) or count < 0:
            raise LgdataError(
                t"{Argument('calibrate')} must be at least 0 and an integer, not {count!r}."
            )
    if not 0 < len(counts) <= MAX_CURVE_POINTS:
        raise LgdataError(t"{Argument('calibrate')} takes 1 to {MAX_CURVE_POINTS} numbers.")
    if draws is not None and not is_curve:
        raise LgdataError(
            t"{Argument('draws')} needs a curve: several numbers in {Argument('calibrate')}."
        )
    if draws is not None and not (isinstance(draws, Integral) and 1 <= draws <= MAX_DRAW_COUNT):
        raise LgdataError(t"{Argument('draws')} must be from 1 to {MAX_DRAW_COUNT}, not {draws!r}.")
    sample_counts = sorted(set(np.array(counts).tolist()))
    return sample_counts if is_curve else sample_counts[0]


def calibrate_predictions(
    scored: ScoredPredictions, sample_count: int, seed: int
) -> tuple[ScoredPredictions, np.ndarray]:
    """Calibrate each subject in `scored` on `sample_count` random rows.

    Return the calibrated predictions of the other rows, and the (n,) mask of those rows.
    """
    rng = np.random.default_rng(seed)
    draw = _draw_calibration_rows(scored.rows.index_subjects(), sample_count, rng)
    gaze = draw.calibrate_gaze(scored, sample_count)
    held_out = replace(scored.filter_rows(draw.is_held_out), predict_gaze=lambda _: gaze)
    return held_out, draw.is_held_out


def compute_calibration_curve(
    scored: ScoredPredictions, sample_counts: list[int], draw_count: int, seed: int
) -> CalibrationCurve:
    """Score `scored` after calibration on each of the increasing `sample_counts`.

    A draw reserves the largest count of rows per subject. Each smaller count uses the first of
    these, and none of them is scored.
    """
    rng = np.random.default_rng(seed)
    # A calibration holds for one individual, and a subject group has several.
    subject_indices = scored.rows.index_subjects()
    group_names, group_indices = scored.rows.index_subject_groups()
    error_sums = {count: np.zeros((draw_count, len(group_names))) for count in (0, *sample_counts)}
    for draw_index in range(draw_count):
        draw = _draw_calibration_rows(subject_indices, sample_counts[-1], rng)
        true_gaze = scored.rows.gaze[draw.is_held_out].astype(float)
        held_out_groups = group_indices[draw.is_held_out]
        for count, sums in error_sums.items():
            errors = angular_error(draw.calibrate_gaze(scored, count), true_gaze)
            sums[draw_index] = np.bincount(held_out_groups, errors, len(group_names))
    # Every draw holds out the same number of rows of each subject.
    row_counts = np.bincount(held_out_groups, minlength=len(group_names))
    points = []
    for count in sample_counts:
        sums = error_sums[count]
        draw_means = sums.sum(axis=1) / row_counts.sum()
        points.append(
            CalibrationPoint(
                samples=count,
                error=estimate_mean_from_sums(sums.mean(axis=0), row_counts),
                change=estimate_mean_from_sums((sums - error_sums[0]).mean(axis=0), row_counts),
                draw_std=float(draw_means.std(ddof=1)) if draw_count > 1 else None,
            )
        )
    return CalibrationCurve(
        points=points,
        count=len(held_out_groups),
        subjects=len(draw.fit_indices),
        skipped_subjects=int(subject_indices.max()) + 1 - len(draw.fit_indices),
        draws=draw_count,
    )


def _draw_calibration_rows(
    subject_indices: np.ndarray, sample_count: int, rng: np.random.Generator
) -> _Draw:
    """Draw `sample_count` rows of each subject that has more. `subject_indices` is (n,)."""
    row_counts = np.bincount(subject_indices)
    if int(row_counts.max()) <= sample_count:
        raise LgdataError(
            t"No subject has more than {sample_count} rows, so none is left to score. "
            t"Pass a smaller {Argument('calibrate')}."
        )
    has_enough_rows = row_counts > sample_count
    # By subject, and randomly within each. It is several times faster than `np.lexsort`.
    order = np.argsort(subject_indices + rng.random(len(subject_indices)) / 2)
    starts = (np.cumsum(row_counts) - row_counts)[has_enough_rows]
    fit_indices = order[starts[:, None] + np.arange(sample_count)]
    is_held_out = has_enough_rows[subject_indices]
    is_held_out[fit_indices] = False
    compact_indices = np.cumsum(has_enough_rows) - 1
    return _Draw(fit_indices, is_held_out, compact_indices[subject_indices[is_held_out]])
