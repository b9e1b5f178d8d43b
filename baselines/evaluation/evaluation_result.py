"""The result of `evaluate`, and its text, tables and figures."""

from dataclasses import dataclass, field
from pathlib import Path

from lgdata.baselines.evaluation.display_names import format_dataset_name
from lgdata.baselines.evaluation.few_shot import CalibrationCurve
from lgdata.baselines.evaluation.groups import GROUP_INTERVAL_NOTE, GroupSummary
from lgdata.baselines.evaluation.intervals import format_difference, format_interval
from lgdata.baselines.evaluation.recipe_mismatch import RecipeMismatch
from lgdata.baselines.evaluation.report import Report
from lgdata.baselines.evaluation.selection import format_selection
from lgdata.io.text import CellValue, format_table, sanitize_text
from lgdata.reporting.tables import ResultTable

_MAX_PRINTED_SUBJECTS = 10


@dataclass(frozen=True)
class GroupError:
    """The row count of a subject or an angle bin, and its mean angular error in degrees."""

    count: int
    mean: float


@dataclass(frozen=True, repr=False)
class Evaluation(Report):
    """The result of `evaluate`. Errors are in degrees, in the normalized camera.

    Attributes:
        model: The name of the model or of the predictions.
        dataset: The name of the dataset's source.
        split: The scored split, or "all".
        mean: The mean angular error over the scored rows.
        std: The standard deviation of the angular error.
        median: The median angular error.
        count: The number of scored rows.
        interval: The 95% confidence interval of `mean`, from resampling subjects. None with one.
        pitch: The mean absolute pitch error.
        yaw: The mean absolute yaw error.
        baseline: The error of always predicting the mean gaze of the training rows.
        retention: The fraction of the source's samples in `split` that have a row. With a `filter`,
            of the samples that match it. None if unknown.
        uncalibrated: With `calibrate=K`, the mean error on the same rows before calibration.
        trained_on: Scored rows that the run was trained or validated on. None unless it is a run.
        seen_people: Scored rows of training subjects, including `trained_on`.
        left_out: Rows of the split that were not scored because of train/test overlap.
        missing: Selected rows that have no prediction, and were not scored.
        by_angle: The error by the angle between the label and a gaze at the camera.
        by_subject: The error by subject, or by subject group if `has_subject_groups`.
        has_subject_groups: Whether the source's subjects are tracks, grouped by recording.
        recipe_mismatch: The two recipes, if the run was trained on another than the dataset's.
        config: The scored config, if the dataset has several.
        filter: The SQL condition that the scored rows match, if any.
        frame: The frame in which the predictions were given.
        group_by: The column or expression that defines `groups`, if any.
        groups: The error of each group.
        calibration_samples: With `calibrate=K`, the K rows per subject that were fitted, or else 0.
        calibration_curve: With a list as `calibrate`, the error for each number of rows.
    """

    model: str
    dataset: str
    split: str
    mean: float
    std: float
    median: float
    count: int
    interval: tuple[float, float] | None
    pitch: float
    yaw: float
    baseline: float
    retention: float | None
    uncalibrated: float | None
    trained_on: int | None
    seen_people: int | None
    left_out: int
    missing: int
    by_angle: dict[str, GroupError]
    by_subject: dict[str, GroupError]
    has_subject_groups: bool = False
    recipe_mismatch: RecipeMismatch | None = None
    config: str | None = None
    filter: str | None = None
    frame: str = "normalised"
    group_by: str | None = None
    groups: list[GroupSummary] = field(default_factory=list)
    calibration_samples: int = 0
    calibration_curve: CalibrationCurve | None = None

    def __repr__(self) -> str:
        lines = [
            f"{self.model} on {format_dataset_name(self.dataset, self.config)} ({self.split}): "
            f"{self.count:,} rows{f' where {self.filter}' if self.filter else ''}, "
            f"retention {self._format_retention()}",
            f"mean error {self.mean:.2f} degrees (SD {self.std:.2f}, median {self.median:.2f}, "
            f"95% interval {format_interval(self.interval)})",
            f"pitch {self.pitch:.2f}, yaw {self.yaw:.2f}; constant gaze {self.baseline:.2f}",
        ]
        if self.uncalibrated is not None:
            lines.append(f"without calibration {self.uncalibrated:.2f}")
        summary = "\n".join(map(sanitize_text, lines + self._list_notes()))
        tables = [table.format_text() for table in self._build_requested_tables()]
        if not tables:
            tables = [_format_errors("gaze angle", self.by_angle), self._format_subject_table()]
        return "\n\n".join([summary, *tables])

    def build_tables(self) -> list[ResultTable]:
        """Return the summary, and the groups and the curve or else the error by gaze angle."""
        angle_table = ResultTable(
            f"Error of {self.model} by gaze angle on {self.format_scope()}",
            ["gaze angle", "rows", "error"],
            [(name, group.count, group.mean) for name, group in self.by_angle.items()],
            "Degrees. The gaze angle is between the label and the direction to the camera.",
        )
        return [self._build_summary_table(), *(self._build_requested_tables() or [angle_table])]

    def format_scope(self, row_count: int | None = None) -> str:
        """Return the dataset, the split, the filter and `row_count`, by default `count`."""
        selection = format_selection(self.split, row_count or self.count, self.filter)
        return f"{format_dataset_name(self.dataset, self.config)} ({selection})"

    def _format_retention(self) -> str:
        if self.retention is None:
            return "of this subset unknown" if self.filter else "unknown"
        return f"{self.retention:.1%}"

    def _list_notes(self) -> list[str]:
        notes = []
        if self.frame != "normalised":
            notes.append(f"The predictions were given in the {self.frame} frame.")
        if self.recipe_mismatch:
            notes.append(str(self.recipe_mismatch))
        if self.seen_people:
            notes.append(
                f"This error is optimistic: the run was trained on {self.trained_on:,} of these "
                f"rows, and on the subjects of {self.seen_people:,}."
            )
        if self.left_out:
            notes.append(
                f"{self.left_out:,} rows are not scored, because the run was trained on them or on "
                "their subjects."
            )
        if self.missing:
            notes.append(f"{self.missing:,} rows have no prediction, and are not scored.")
        return notes

    def _format_subject_table(self) -> str:
        heading = "subject group" if self.has_subject_groups else "subject"
        if len(self.by_subject) > _MAX_PRINTED_SUBJECTS:
            heading = f"worst of {len(self.by_subject):,} {heading}s"
        worst_first = sorted(self.by_subject.items(), key=lambda item: -item[1].mean)
        return _format_errors(heading, dict(worst_first[:_MAX_PRINTED_SUBJECTS]))

    def _build_summary_table(self) -> ResultTable:
        cells: dict[str, CellValue] = {
            "model": self.model,
            "error": self.mean,
            "95% interval": format_interval(self.interval),
            "SD": self.std,
            "median": self.median,
            "pitch": self.pitch,
            "yaw": self.yaw,
            "constant gaze": self.baseline,
        }
        notes = [f"Degrees. Retention {self._format_retention()}.", *self._list_notes()]
        if self.uncalibrated is not None:
            notes.append(
                f"Each subject is calibrated on {self.calibration_samples:,} further rows. Without "
                f"calibration the error is {self.uncalibrated:.2f}."
            )
        title = f"Angular error on {self.format_scope()}"
        return ResultTable(title, list(cells), [list(cells.values())], " ".join(notes))

    def _build_requested_tables(self) -> list[ResultTable]:
        tables = []
        if self.group_by:
            tables.append(self._build_group_table(self.group_by))
        if self.calibration_curve:
            tables.append(self._build_curve_table(self.calibration_curve))
        return tables

    def _build_group_table(self, group_by: str) -> ResultTable:
        noun = "subject groups" if self.has_subject_groups else "subjects"
        rows = [
            (
                *(group.display_name, group.count, group.subjects, group.mean),
                *(group.interval and format_interval(group.interval), group.pitch, group.yaw),
            )
            for group in self.groups
        ]
        return ResultTable(
            f"Error of {self.model} by {group_by} on {self.format_scope()}",
            [group_by, "rows", noun, "error", "95% interval", "pitch", "yaw"],
            rows,
            f"Degrees. {GROUP_INTERVAL_NOTE}",
        )

    def _build_curve_table(self, curve: CalibrationCurve) -> ResultTable:
        rows = [
            (
                *(point.samples, point.error.mean, format_interval(point.error.interval)),
                *(format_difference(point.change) if point.samples else None, point.draw_std),
            )
            for point in curve.points
        ]
        reserved_count = curve.points[-1].samples
        note = (
            f"Degrees, on {curve.subjects:,} subjects, averaged over {curve.draws:,} random draws. "
            f"A draw reserves {reserved_count:,} rows per subject for calibration, and every line "
            "is scored on the others."
        )
        if curve.skipped_subjects:
            note += (
                f" {curve.skipped_subjects:,} subjects have at most {reserved_count:,} rows, and "
                "are in no line."
            )
        return ResultTable(
            f"Few-shot calibration of {self.model} on {self.format_scope(curve.count)}",
            ["calibration rows", "error", "95% interval", "paired change", "SD of draws"],
            rows,
            note,
        )


def draw_evaluation(output_paths: list[Path], result: Evaluation) -> None:
    """Save the error of each group of `result`, or else by gaze angle, to `output_paths`."""
    from lgdata.reporting.plots import draw_groups

    if result.group_by:
        groups = [(group.display_name, group.count) for group in result.groups]
        estimates = [(group.mean, group.interval) for group in result.groups]
    else:
        groups = [(name, group.count) for name, group in result.by_angle.items()]
        estimates = [(group.mean, None) for group in result.by_angle.values()]
    draw_groups(
        output_paths,
        f"{result.model} on {result.format_scope()}",
        result.group_by or "gaze angle, degrees",
        groups,
        {result.model: estimates},
    )


def draw_calibration(output_paths: list[Path], result: Evaluation, curve: CalibrationCurve) -> None:
    """Save `curve`, which belongs to `result`, to `output_paths`."""
    from lgdata.reporting.plots import draw_calibration_curve

    estimates = {point.samples: (point.error.mean, point.error.interval) for point in curve.points}
    title = f"{result.model} on {result.format_scope(curve.count)}"
    draw_calibration_curve(output_paths, title, estimates)


def _format_errors(heading: str, groups: dict[str, GroupError]) -> str:
    rows = [(name, group.count, group.mean) for name, group in groups.items()]
    return format_table([heading, "rows", "error"], rows)
