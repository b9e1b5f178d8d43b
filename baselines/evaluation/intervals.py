"""95% confidence intervals for a mean over rows that are correlated within a subject."""

from dataclasses import dataclass

import numpy as np

_MIN_GROUP_COUNT = 2  # The jackknife has no variance for fewer.
_UPPER_QUANTILE = 0.975  # Of a two-sided 95% interval.


@dataclass(frozen=True)
class Estimate:
    """A mean in degrees, with its 95% confidence interval from resampling subjects."""

    mean: float
    interval: tuple[float, float] | None


def compute_jackknife_interval(
    values: np.ndarray, group_indices: np.ndarray
) -> tuple[float, float] | None:
    """Return the interval for the mean of (n,) `values`, or None with fewer than two groups.

    The jackknife leaves out each group of the (n,) `group_indices` in turn, and its standard error
    is scaled by Student's t. Bootstrap percentiles are too narrow for the usual 5 to 15 subjects.
    """
    sums = np.bincount(group_indices, values)
    return estimate_mean_from_sums(sums, np.bincount(group_indices)).interval


def estimate_mean_from_sums(sums: np.ndarray, counts: np.ndarray) -> Estimate:
    """Return the mean and its jackknife interval, from each group's (g,) `sums` and `counts`."""
    from scipy.special import stdtrit

    sums = sums[counts > 0]
    counts = counts[counts > 0]
    mean = float(sums.sum() / counts.sum())
    group_count = len(counts)
    if group_count < _MIN_GROUP_COUNT:
        return Estimate(mean, None)
    leave_one_out_means = (sums.sum() - sums) / (counts.sum() - counts)
    standard_error = np.sqrt((group_count - 1) * leave_one_out_means.var())
    margin = stdtrit(group_count - 1, _UPPER_QUANTILE) * standard_error
    return Estimate(mean, (float(mean - margin), float(mean + margin)))


def format_interval(bounds: tuple[float, float] | None) -> str:
    return "{:.2f} to {:.2f}".format(*bounds) if bounds else "needs two subjects"


def format_difference(estimate: Estimate) -> str:
    return f"{estimate.mean:+.2f} ({format_interval(estimate.interval)})"
