import subprocess
import sys

from lgdata.io.images import write_image
from lgdata.testing import drawn_face

PREDICT_SCRIPT = """
import sys, lgdata
print(lgdata.predict(sys.argv[1]).rows[0].status)
print(*{"huggingface_hub", "matplotlib", "pyarrow", "torch"} & sys.modules.keys())
"""


def test_prediction_imports_no_dataset_or_training_library(tmp_path):
    image_path = tmp_path / "face.png"
    write_image(image_path, drawn_face().pixels)
    command = [sys.executable, "-c", PREDICT_SCRIPT, image_path]
    stdout = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert stdout.split() == ["ok"]
