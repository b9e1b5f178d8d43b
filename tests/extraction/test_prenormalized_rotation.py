from dataclasses import replace

import lgdata
from lgdata.detect.openvino_backend.detector import OpenVinoDetector
from lgdata.recipes import REFINED
from lgdata.testing import drawn_face, write_source
from tests.helpers import load_rows


def test_prenormalized_source_keeps_its_rows_without_the_rotated_fit(
    synthetic_subjects, monkeypatch
):
    portraits = [*synthetic_subjects[0], drawn_face(0, 0, cover="sunglasses")]
    write_source("eth-xgaze", "raw", [portraits])
    refitted_faces = []
    refit = OpenVinoDetector.refit_rotated_180

    def record_refits(detector, faces):
        refitted_faces.extend(faces)
        return refit(detector, faces)

    monkeypatch.setattr(OpenVinoDetector, "refit_rotated_180", record_refits)
    lgdata.build("eth-xgaze", "raw", "upright", recipe=replace(REFINED, rotate_prenormalized=False))
    assert not refitted_faces
    lgdata.build("eth-xgaze", "raw", "rotated", recipe=replace(REFINED, rotate_prenormalized=True))
    assert refitted_faces
    rows = load_rows("upright")
    expected_rows = load_rows("rotated")
    assert rows
    assert {row_id: row["landmarks"] for row_id, row in rows.items()} == {
        row_id: row["landmarks"] for row_id, row in expected_rows.items()
    }
