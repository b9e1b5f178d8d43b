"""The figures of a dataset card: landmarks, angle distributions, and retention by angle."""

import shutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from lgdata.cards.angles import ANGLE_COLUMNS, get_angle_distributions
from lgdata.dataset.checksums import find_checksum_errors
from lgdata.dataset.parquet import read_columns
from lgdata.dataset.retention import TableFile
from lgdata.dataset.schema import DEFAULT_CONFIG, EXCLUDED_CONFIG, SOURCE_ANGLE_COLUMNS
from lgdata.dataset.stored_config import StoredConfig

LANDMARK_DIAGRAM_FILE = "figures/landmarks.png"
#: The output of `landmark_diagram.draw_landmarks`, which is the same for every dataset.
PACKAGED_DIAGRAM_PATH = Path(__file__).parent / "templates/landmarks.png"


def add_landmark_diagram(dataset_directory: Path) -> str:
    """Copy the diagram that all configs share, and return its relative path."""
    output_path = dataset_directory / LANDMARK_DIAGRAM_FILE
    output_path.parent.mkdir(exist_ok=True)
    shutil.copyfile(PACKAGED_DIAGRAM_PATH, output_path)
    return LANDMARK_DIAGRAM_FILE


def preload_plotting() -> None:
    """Import matplotlib now, so that its half second overlaps with other processes' work."""
    import_module("lgdata.cards.angle_plots")


def copy_figures(stored: StoredConfig, config_directory: Path) -> bool:
    """Copy the figures of `stored` into `config_directory`, or return False if any is corrupt."""
    prefix = stored.manifest.path_prefix
    checksums = {
        name: checksum
        for name, checksum in stored.manifest.files.items()
        if name.startswith(f"{prefix}figures/") and name != LANDMARK_DIAGRAM_FILE
    }
    record = replace(stored.manifest, files=checksums, tables=[], further_configs=[])
    if not checksums or any(find_checksum_errors(stored.directory, record)):
        return False
    (config_directory / "figures").mkdir(exist_ok=True)
    for name in checksums:
        shutil.copyfile(stored.directory / name, config_directory / name.removeprefix(prefix))
    return True


def draw_figures(config_directory: Path, tables: list[TableFile], is_built: bool) -> None:
    """Save one config's figures in `config_directory`. Retention is known only if `is_built`."""
    from lgdata.cards.angle_plots import draw_distributions, draw_retention

    figure_directory = config_directory / "figures"
    column_names = ANGLE_COLUMNS if is_built else ["gaze_yaw", "gaze_pitch"]
    kept_rows = read_columns(config_directory, tables, column_names, DEFAULT_CONFIG)
    excluded_rows = read_columns(config_directory, tables, SOURCE_ANGLE_COLUMNS, EXCLUDED_CONFIG)
    distributions = get_angle_distributions(kept_rows, excluded_rows)
    draw_distributions([figure_directory / "angles.png"], {"": distributions})
    labeled = [angles for angles in distributions if angles.excluded_deg is not None]
    if labeled:
        draw_retention(figure_directory / "retention.png", labeled)
