"""The CSV file that labels the eyes in snapshots as open, closed or occluded."""

import csv
from pathlib import Path

from lgdata.errors import FileError
from lgdata.geometry.eye_patches import STATE_CLOSED, STATE_OCCLUDED, STATE_OPEN

_STATE_BY_NAME = {"open": STATE_OPEN, "closed": STATE_CLOSED, "occluded": STATE_OCCLUDED}


def read_state_labels(csv_path: Path) -> dict[str, int]:
    """Return the state of both eyes by image, from the columns `image` and `state`."""
    try:
        with csv_path.open(newline="", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
    except (OSError, UnicodeError, csv.Error) as error:
        raise FileError(csv_path, f"cannot be read as CSV: {error}") from error
    for row_number, row in enumerate(rows, start=1):
        if not row.get("image") or row.get("state") not in _STATE_BY_NAME:
            raise FileError(
                csv_path,
                f"row {row_number} needs an `image`, and a `state` that is one of: "
                f"{', '.join(_STATE_BY_NAME)}",
            )
    return {row["image"]: _STATE_BY_NAME[row["state"]] for row in rows}
