"""With only the wheel installed, the dataset commands and prediction work."""

import shutil
import subprocess
from importlib.metadata import files
from importlib.util import find_spec

from lgdata.testing import write_source


def run_lgdata(command: str) -> str:
    return subprocess.run(
        ["lgdata", *command.split()], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


assert not find_spec("torch")
top_level_names = {file.parts[0] for file in files("lgdata") or []}
assert {name for name in top_level_names if not name.endswith(".dist-info")} == {"..", "lgdata"}, (
    top_level_names
)
write_source("eth-xgaze", "raw/eth-xgaze")
shutil.make_archive("eth-xgaze", "gztar", "raw/eth-xgaze")
shutil.rmtree("raw")
run_lgdata("build eth-xgaze --root eth-xgaze.tar.gz --recipe refined")
assert "Sound" in run_lgdata("verify landmarkgaze/eth-xgaze")
assert "retention" in run_lgdata("stats landmarkgaze/eth-xgaze")
assert "mean error" in run_lgdata("evaluate pretrained landmarkgaze/eth-xgaze")
run_lgdata("preview synthetic --count 1 --out sheet.png")
assert ",ok," in run_lgdata("predict sheet.png")
print("The wheel works.")
