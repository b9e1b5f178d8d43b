"""Plots of evaluation results: permutation importance, and means with confidence intervals."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from lgdata.io.text import sanitize_text
from lgdata.reporting.figure import create_figure

_BAR_GROUP_HEIGHT = 0.8  # As a fraction of the spacing between groups.
_MAX_LABEL_CHARACTERS = 70
_MAX_TICK_CHARACTERS = 30
_CHARACTERS_PER_INCH = 13
_MAX_TITLE_LINES = 3
_SERIES_SPAN = 0.5  # The width of one group's markers, as a fraction of the group spacing.
_MARKERS = "osD^vPX"  # They tell series apart in grayscale.

#: A mean, and its 95% interval if it has one.
type MeanAndInterval = tuple[float, tuple[float, float] | None]


def draw_importance(
    output_paths: Sequence[Path],
    title: str,
    series: Mapping[str, Mapping[str, tuple[float, float]]],
) -> None:
    """Save the paper's Figure 6, a grouped bar chart, to each of `output_paths`.

    `series` maps a legend label and a feature group to the mean and SD of the increase in error,
    in degrees.
    """
    group_names = list(dict.fromkeys(name for increases in series.values() for name in increases))
    with create_figure(output_paths, 7, 2.6 + 0.5 * len(series)) as figure:
        axes = figure.add_subplot(xlabel="increase in mean angular error, degrees", title=title)
        bar_height = _BAR_GROUP_HEIGHT / len(series)
        legend_handles = []
        for series_index, increases in enumerate(series.values()):
            group_indices = np.array([group_names.index(name) for name in increases])
            positions = group_indices - _BAR_GROUP_HEIGHT / 2 + (series_index + 0.5) * bar_height
            means, stds = zip(*increases.values(), strict=True)
            bars = axes.barh(positions, means, bar_height, xerr=stds, capsize=2)
            legend_handles.append(bars[0])
        axes.set_yticks(range(len(group_names)), group_names)
        axes.invert_yaxis()
        figure.legend(
            legend_handles, list(series), loc="outside lower center", ncols=3, frameon=False
        )


def draw_intervals(
    output_paths: Sequence[Path],
    panels: Mapping[str, Mapping[str, MeanAndInterval]],
    title: str = "",
) -> None:
    """Save a forest plot to each of `output_paths`.

    `panels` maps an axis label and a row name to a mean and its 95% interval, which may be None.
    """
    height_ratios = [len(estimates) + 1 for estimates in panels.values()]
    with create_figure(output_paths, 7.5, 0.3 * sum(height_ratios) + 1.5) as figure:
        _set_title(figure, title)
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=height_ratios)
        for axes, (label, estimates) in zip(grid[:, 0], panels.items(), strict=True):
            for row_index, (mean, bounds) in enumerate(estimates.values()):
                axes.plot(bounds or (mean, mean), (row_index, row_index), "C0")
                axes.plot(mean, row_index, "C0o")
            axes.axvline(0, color="gray", linewidth=0.8)
            row_labels = [name[-_MAX_LABEL_CHARACTERS:] for name in estimates]
            axes.set_yticks(range(len(estimates)), row_labels)
            axes.set(xlabel=f"{label}, with its 95% interval", ylim=(len(estimates) - 0.4, -0.6))


def draw_groups(
    output_paths: Sequence[Path],
    title: str,
    axis_label: str,
    groups: Sequence[tuple[str, int]],
    series: Mapping[str, Sequence[MeanAndInterval]],
) -> None:
    """Save each model's error by group to each of `output_paths`.

    `groups` has each group's name and row count. `series` maps a model to its error in each group.
    """
    width_inches = max(6.0, 1 + len(groups) * min(0.5, 0.12 + 0.06 * len(series)))
    names = [_truncate_label(name, _MAX_TICK_CHARACTERS) for name, _ in groups]
    counts = [f"n = {count:,}" for _, count in groups]
    label_inches = (max(map(len, [*names, *counts])) + 1) / _CHARACTERS_PER_INCH
    is_rotated = label_inches * len(groups) > width_inches - 0.5
    separator = ", " if is_rotated else "\n"
    labels = [f"{name}{separator}{count}" for name, count in zip(names, counts, strict=True)]
    height_inches = 3.4 + 0.1 * len(series) + (label_inches + 0.5 if is_rotated else 0)
    with create_figure(output_paths, width_inches, height_inches) as figure:
        _set_title(figure, title)
        axes = figure.add_subplot(xlabel=_truncate_label(axis_label))
        legend_handles = []
        for series_index, estimates in enumerate(series.values()):
            offset = _SERIES_SPAN * ((series_index + 0.5) / len(series) - 0.5)
            positions = np.arange(len(groups)) + offset
            style = f"C{series_index}{_MARKERS[series_index % len(_MARKERS)]}"
            legend_handles.append(_plot_estimates(axes, positions, estimates, style))
        axes.set_xticks(range(len(groups)), labels, rotation=90 if is_rotated else 0)
        axes.set_xlim(-0.5, len(groups) - 0.5)
        if len(series) > 1:
            labels = [_truncate_label(name, _MAX_LABEL_CHARACTERS // 2) for name in series]
            column_count = 2 if max(map(len, labels)) > _MAX_TICK_CHARACTERS // 2 else 4
            figure.legend(
                legend_handles,
                labels,
                loc="outside lower center",
                ncols=column_count,
                frameon=False,
            )


def draw_calibration_curve(
    output_paths: Sequence[Path], title: str, estimates: Mapping[int, MeanAndInterval]
) -> None:
    """Save the errors in `estimates`, by calibration rows per subject, to `output_paths`."""
    with create_figure(output_paths, 5, 3.4) as figure:
        _set_title(figure, title)
        axes = figure.add_subplot(xlabel="calibration rows per subject")
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)  # The counts usually grow by factors.
        _plot_estimates(axes, np.array(list(estimates)), list(estimates.values()), "C0o-")
        axes.set_xticks(list(estimates), list(map(str, estimates)))
        axes.minorticks_off()


def _plot_estimates(
    axes: Axes, positions: np.ndarray, estimates: Sequence[MeanAndInterval], style: str
) -> Line2D:
    """Plot the means of `estimates` at x `positions`, with their intervals, on an axis from 0."""
    means = [mean for mean, _ in estimates]
    line = axes.plot(positions, means, style, markersize=4)[0]
    lows, highs = np.array([bounds or (mean, mean) for mean, bounds in estimates]).T
    axes.vlines(positions, lows, highs, line.get_color(), linewidth=1)
    has_intervals = any(bounds for _, bounds in estimates)
    axes.set_ylabel(
        "mean angular error, degrees" + ("\nwith 95% interval" if has_intervals else "")
    )
    axes.set_ylim(0, 1.05 * axes.dataLim.ymax or 1)
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
    return line


def _set_title(figure: Figure, title: str) -> None:
    line_length = int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
    lines = textwrap.fill(sanitize_text(title), line_length, max_lines=_MAX_TITLE_LINES)
    figure.suptitle(lines, fontsize="medium")


def _truncate_label(text: str, max_characters: int = _MAX_LABEL_CHARACTERS) -> str:
    """Return `text` as one line, with its middle removed if it exceeds `max_characters`."""
    text = sanitize_text(text)
    if len(text) <= max_characters:
        return text
    end_length = (max_characters - 1) // 2
    return f"{text[:end_length]}…{text[-end_length:]}"
