"""Overwriting a report removes the optional figures of the earlier one."""

from pathlib import Path

import pytest

from tests.helpers import run_cli


@pytest.mark.parametrize(
    ("command", "option", "stem"),
    [
        ("evaluate pretrained {}", "--calibrate 0,1", "calibration"),
        ("compare {} a=pretrained b=pretrained", "--group-by head_yaw", "groups"),
    ],
)
def test_unmodified_figure_is_removed_and_edited_one_is_kept(
    refined_dataset, command, option, stem
):
    command = command.format(refined_dataset) + " --out report"
    run_cli(f"{command} {option}")
    assert Path(f"report/{stem}.png").exists()
    Path(f"report/{stem}.pdf").write_text("edited")

    run_cli(f"{command} --overwrite")

    assert not Path(f"report/{stem}.png").exists()
    assert Path(f"report/{stem}.pdf").read_text() == "edited"
