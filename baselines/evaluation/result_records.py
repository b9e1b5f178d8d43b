"""The parts of the results of `lgdata reproduce`. Each field is a key of `results.json`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lgdata.baselines.evaluation.recipe_mismatch import RecipeMismatch
from lgdata.baselines.evaluation.selection import format_selection
from lgdata.dataset.stats import RetentionSummary


@dataclass(frozen=True)
class ErrorSummary:
    """Angular error in degrees. With several seeds, each statistic is the mean over the seeds."""

    mean: float
    std: float | None  # Over the rows.
    count: int | None = None
    pitch: float | None = None
    yaw: float | None = None
    seeds: list[float] = field(default_factory=list)  # The mean error of each seed.
    spread: float | None = None  # The SD of `seeds`.

    @classmethod
    def average_over_seeds(cls, summaries: Sequence[ErrorSummary]) -> ErrorSummary:
        """Combine `summaries`, one per seed, of the same model on the same rows."""
        statistics = np.array([(seed.mean, seed.std, seed.pitch, seed.yaw) for seed in summaries])
        mean, std, pitch, yaw = statistics.mean(axis=0).tolist()
        seed_means = [seed.mean for seed in summaries]
        seed_std = float(np.std(seed_means, ddof=1)) if len(seed_means) > 1 else None
        return cls(mean, std, summaries[0].count, pitch, yaw, seed_means, seed_std)

    def format_mean(self) -> str:
        return f"{self.mean:.2f}" + ("" if self.spread is None else f" ± {self.spread:.2f}")

    def __str__(self) -> str:
        return self.format_mean() + ("" if self.std is None else f" ({self.std:.2f})")


@dataclass(frozen=True)
class ErrorDifference:
    """A variant's mean angular error minus that of the reference variant, in degrees."""

    mean: float
    spread: float | None  # The SD over the seeds.
    interval: tuple[float, float] | None  # 95%, from resampling subjects.


@dataclass(frozen=True)
class EntryResult:
    """One cell of the overview: the errors of one entry on one dataset."""

    model: str
    trained_on: str | None  # None for a frozen run or a predictions file.
    error: ErrorSummary
    interval: tuple[float, float] | None  # 95% for the mean, from resampling subjects.
    own_rows: int  # The selected rows for which the entry has a prediction.
    difference: ErrorDifference | None = None
    recipe_mismatch: RecipeMismatch | None = None


@dataclass(frozen=True)
class DatasetResult:
    """One column of the overview: all entries on the same rows of one dataset."""

    dataset: str
    partial: bool
    split: str | None = None  # None if no entry is scored.
    count: int = 0  # The rows that are common to all entries.
    subjects: int = 0  # Their subjects, or subject groups.
    left_out: int = 0  # Rows of the split that were not scored because of train/test overlap.
    seen_people: int = 0  # Scored rows of training subjects, if the labels put one in two splits.
    retention: float | None = None
    entries: list[EntryResult] = field(default_factory=list)
    unscored: dict[str, str] = field(default_factory=dict)  # Why an entry has no result here.


@dataclass
class TrainTestResult:
    """The errors of the models trained on one dataset, on the same or on another dataset."""

    trained_on: str
    tested_on: str
    partial: bool
    paper: dict[str, ErrorSummary]  # The published errors, for the paper's complete datasets only.
    ours: dict[str, ErrorSummary] = field(default_factory=dict)
    split: str = ""
    baseline: float | None = None
    retention: float | None = None
    left_out: int = 0  # Rows of the split that were not scored because of train/test overlap.
    has_subject_groups: bool = False  # The subjects of `tested_on` are tracks, and are grouped.
    recipe_mismatch: RecipeMismatch | None = None

    @property
    def row_count(self) -> int:
        """The number of scored rows, which is the same for every model."""
        return max(summary.count or 0 for summary in self.ours.values())

    @property
    def best_model(self) -> str | None:
        """The model with the lowest mean error, or None if there is only one."""
        return min(self.ours, key=lambda name: self.ours[name].mean) if len(self.ours) > 1 else None

    def describe_rows(self) -> str:
        """Return the sentences that name the split, the row count and any recipe mismatch."""
        scope = format_selection(self.split, self.row_count)
        if self.left_out:
            scope += f", without {self.left_out:,} rows of training subjects"
        return (
            f"{self.trained_on} to {self.tested_on}: {scope}. {self.recipe_mismatch or ''}".strip()
        )


@dataclass(frozen=True)
class RetentionComparison:
    dataset: str
    ours: RetentionSummary
    paper: RetentionSummary | None
