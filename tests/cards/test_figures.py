"""The card's figures on hard inputs: no text overlaps or is clipped, and no panel is empty."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from lgdata.cards.angle_plots import draw_distributions, draw_retention
from lgdata.cards.angles import AngleDistribution
from lgdata.cards.figures import PACKAGED_DIAGRAM_PATH
from lgdata.cards.landmark_diagram import draw_landmarks
from lgdata.io.images import read_image
from lgdata.reporting.figure import create_figure
from tests.helpers import run_cli


def sample_angles(count, std_deg=20):
    angles_deg = np.random.default_rng(count).normal(0, std_deg, (count, 2))
    return angles_deg.clip((-180, -90), (180, 90))


def sample_distribution(name, kept_count, excluded_count, std_deg=20):
    excluded_deg = None if excluded_count is None else sample_angles(excluded_count, std_deg)
    return AngleDistribution(name, sample_angles(kept_count, std_deg), excluded_deg)


#: The arguments of `sample_distribution` for each row of a figure.
CASES = {
    "one_row": [("Gaze", 1, 0)],
    "five_rows": [("Gaze", 4, 1), ("Head", 4, 1)],
    "nothing_excluded": [("Gaze", 300, 0), ("Head", 300, 0)],
    "no_head_labels": [("Gaze", 300, 40), ("Estimated head", 300, None)],
    "one_direction": [("Gaze", 300, 7, 0)],
    "full_sphere": [("Gaze", 3000, 900, 90), ("Head", 3000, 900, 90)],
    "millions": [("Gaze", 2_000_000, 1_000_000, 0.1), ("Estimated head", 2_000_000, None)],
}


@pytest.fixture
def saved_figures(monkeypatch):
    """Each saved figure, with the text and the bounding box of every label that it draws."""
    figures = []
    labels = []
    draw_text = Text.draw
    save_figure = Figure.savefig

    def record_text(text, renderer):
        draw_text(text, renderer)
        if text.get_visible() and text.get_text():
            labels.append((text.get_text(), text.get_window_extent(renderer)))

    def record_figure(figure, *arguments, **options):
        save_figure(figure, *arguments, **options)
        labels.clear()
        FigureCanvasAgg(figure).draw()
        figures.append((figure, list(labels)))

    monkeypatch.setattr(Text, "draw", record_text)
    monkeypatch.setattr(Figure, "savefig", record_figure)
    return figures


def find_layout_errors(figure, labels):
    errors = [
        f"{first_text} overlaps {second_text}"
        for (first_text, first_box), (second_text, second_box) in combinations(labels, 2)
        if first_box.overlaps(second_box)
    ]
    errors += [
        f"{text} is clipped"
        for text, box in labels
        if not all(figure.bbox.contains(x, y) for x, y in box.corners())
    ]
    for index, axes in enumerate(figure.axes):
        values = [line.get_ydata() for line in axes.lines]
        if not axes.has_data() or any(
            np.isnan(line_values).all() for line_values in values if len(line_values)
        ):
            errors.append(f"panel {index} is empty")
    return errors


def assert_valid_layouts(saved_figures, expected_count):
    assert [find_layout_errors(*saved) for saved in saved_figures] == [[]] * expected_count


def test_layout_check_detects_overlap_clipping_and_empty_panel(saved_figures):
    with create_figure([Path("bad.png")], 3, 2) as figure:
        figure.add_subplot(xticks=[], yticks=[])
        for text, x in (("first", 0.4), ("second", 0.42), ("third", 0.98)):
            figure.text(x, 0.5, text)
    assert find_layout_errors(*saved_figures[0]) == [
        "first overlaps second",
        "third is clipped",
        "panel 0 is empty",
    ]


@pytest.mark.parametrize("case", CASES)
def test_angle_and_retention_figures_have_valid_layouts(saved_figures, case):
    distributions = [sample_distribution(*arguments) for arguments in CASES[case]]
    draw_distributions([Path("angles.png")], {"": distributions})
    labeled = [angles for angles in distributions if angles.excluded_deg is not None]
    draw_retention(Path("retention.png"), labeled)
    assert_valid_layouts(saved_figures, 2)


@pytest.mark.parametrize("excluded_count", [None, 40])
def test_long_dataset_names_fit_and_stay_distinct(saved_figures, excluded_count):
    distributions = [sample_distribution("Gaze", 300, excluded_count)]
    names = [f"{'WIDE-webcam-study-' * 5}:{config}" for config in ("paper", "refined")]
    draw_distributions([Path("angles.png")], dict.fromkeys(names, distributions))
    assert_valid_layouts(saved_figures, 1)
    titles = [axes.get_title() for axes in saved_figures[0][0].axes if axes.get_title()]
    assert len(set(titles)) == len(titles)


def test_landmark_labels_do_not_overlap(saved_figures):
    draw_landmarks(Path("landmarks.png"))
    assert_valid_layouts(saved_figures, 1)


def test_packaged_diagram_equals_a_new_drawing():
    draw_landmarks(Path("landmarks.png"))
    expected, packaged = (
        read_image(path).image_rgb.astype(int)
        for path in (Path("landmarks.png"), PACKAGED_DIAGRAM_PATH)
    )
    # Antialiasing may differ between versions of FreeType.
    assert np.count_nonzero(np.abs(expected - packaged).max(axis=2) > 128) < 20


def test_retention_has_counts_everywhere_and_rates_only_from_five_samples(saved_figures):
    kept_deg = np.array([[0, 0]] * 4 + [[30, 0]])
    excluded_deg = np.array([[0, 0], [30, 0], [-30, 0]])
    draw_retention(Path("retention.png"), [AngleDistribution("Gaze", kept_deg, excluded_deg)])
    yaw_axes, _, yaw_rate_axes, _ = saved_figures[0][0].axes
    counts = [patch.get_data().values for patch in yaw_axes.patches]
    assert [values[values > 0].tolist() for values in counts] == [[1, 5, 2], [4, 1]]
    rates = yaw_rate_axes.lines[0].get_ydata()
    assert rates[np.isfinite(rates)].tolist() == [80]


def test_symmetric_labels_on_bin_edges_have_symmetric_counts(saved_figures):
    yaw_rad = np.radians([-15, -5, 5, 15]).astype(np.float32)
    kept_deg = np.degrees(np.column_stack([yaw_rad, yaw_rad]))
    draw_retention(Path("retention.png"), [AngleDistribution("Gaze", kept_deg, kept_deg[:0])])
    counts = saved_figures[0][0].axes[0].patches[0].get_data().values
    assert counts[counts > 0].tolist() == [1, 2, 1]


def test_two_configs_have_their_own_figures_and_share_the_diagram(saved_figures):
    run_cli("build synthetic --limit 5 --workers 1 --recipe paper,refined --out out")
    assert_valid_layouts(saved_figures, 4)
    assert list(Path("out").rglob("landmarks.png")) == [Path("out/figures/landmarks.png")]
