"""`build`, `preview` and `crops` on archives, and their errors."""

import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

import lgdata
from lgdata.io.images import MAX_IMAGE_BYTES
from lgdata.loaders.gaze360 import Gaze360
from lgdata.testing import write_source
from tests.helpers import (
    compute_checksums,
    copy_directory,
    load_exclusion_reasons,
    load_rows,
    run_cli,
    run_cli_expecting_error,
)


def read_digest(dataset_directory):
    return lgdata.verify(dataset_directory).manifest.digest


def write_subject_archives(root):
    subjects = sorted(root.rglob("subject*/"))
    assert len(subjects) == 3
    for subject in subjects:
        shutil.make_archive(f"parts/{subject.name}", "gztar", subject.parent, subject.name)
    return sorted(Path("parts").iterdir())


def test_archive_in_default_root_gives_directory_rows_and_resumes(get_built_source):
    source = get_built_source("gaze360")
    copy_directory(source.root, "download/v1/data")
    shutil.make_archive("raw/gaze360/gaze360", "gztar", "download")
    run_cli("build gaze360 --out out")
    assert read_digest("out") == read_digest(source.dataset_directory)
    stderr = run_cli("build gaze360 --out out").stderr
    assert "already done" in stderr
    assert "Indexing" not in stderr
    shutil.move("raw/gaze360/gaze360.tar.gz", "moved.tgz")
    assert "already done" in run_cli("build gaze360 --out out --root moved.tgz/v1").stderr


def test_preview_and_crops_from_archive_equal_those_from_directory(get_built_source):
    source = get_built_source("gazegene")
    archive = shutil.make_archive("source", "zip", source.root)
    for name, root in (("directory", source.root), ("archive", archive)):
        run_cli(f"preview gazegene --count 2 --out {name}.png --root", root)
        run_cli(f"crops gazegene --out {name} --root", root, "--dataset", source.dataset_directory)
    assert Path("archive.png").read_bytes() == Path("directory.png").read_bytes()
    assert compute_checksums("archive/data") == compute_checksums("directory/data")


def test_labels_beside_zip_of_images_give_directory_rows(synthetic_subjects):
    write_source("folder", "raw", synthetic_subjects)
    lgdata.build("folder", "raw", "expected")
    Path("lab").mkdir()
    shutil.move("raw/labels.csv", "lab")
    shutil.make_archive("lab/images", "zip", "raw")
    assert read_digest(lgdata.build("folder", "lab", "out")) == read_digest("expected")


def test_truncated_subject_archive_is_named_and_finished_work_is_kept(get_built_source):
    source = get_built_source("gazegene")
    archive = write_subject_archives(source.root)[0]
    content = archive.read_bytes()
    archive.write_bytes(content[: len(content) // 2])
    stderr = run_cli_expecting_error("build gazegene --root parts --out out")
    assert f"{archive.name}: is truncated or corrupt" in stderr
    archive.write_bytes(content)
    assert "10 samples were already done" in run_cli("build gazegene --root parts --out out").stderr
    assert read_digest("out") == read_digest(source.dataset_directory)


def test_flipped_bit_in_compressed_tar_is_detected(get_built_source):
    archive = Path(shutil.make_archive("source", "gztar", get_built_source("gazegene").root))
    content = bytearray(archive.read_bytes())
    content[len(content) // 2] ^= 1
    archive.write_bytes(content)
    stderr = run_cli_expecting_error("build gazegene --root source.tar.gz")
    assert "source.tar.gz: is truncated or corrupt" in stderr


@pytest.mark.skipif(not shutil.which("zip"), reason="needs Info-ZIP's zip")
@pytest.mark.parametrize(
    ("options", "expected"),
    [(["-s", "100k"], "source.z01 is missing"), (["-P", "password"], "source.zip: is encrypted")],
)
def test_unusable_zip_is_named(options, expected, get_built_source):
    command = ["zip", "-qr", *options, Path("source.zip").resolve(), "."]
    subprocess.run(command, cwd=get_built_source("gazegene").root, check=True)
    Path("source.z01").unlink(missing_ok=True)
    assert expected in run_cli_expecting_error("build gazegene --root source.zip")


def test_member_past_image_limit_is_named_and_excluded(get_built_source):
    source = get_built_source("gaze360")
    large_path = min(source.root.rglob("*.jpg"))
    with zipfile.ZipFile("source.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in filter(Path.is_file, source.root.rglob("*")):
            content = bytes(MAX_IMAGE_BYTES + 1) if path == large_path else path.read_bytes()
            archive.writestr(path.relative_to(source.root).as_posix(), content)
    stderr = run_cli_expecting_error("build gaze360 --root source.zip --out out")
    assert f"{large_path.name}: larger than the limit" in stderr
    run_cli("build gaze360 --root source.zip --out out --allow-partial")
    assert list(load_exclusion_reasons("out").values()) == ["corrupt_image"]
    assert len(load_rows("out")) == len(load_rows(source.dataset_directory)) - 1


def test_loader_that_opens_files_by_name_gets_clear_error(get_built_source, monkeypatch):
    list_samples = Gaze360.samples
    monkeypatch.setattr(
        Gaze360,
        "samples",
        lambda *arguments: (replace(s, file=Path(s.file)) for s in list_samples(*arguments)),
    )
    shutil.make_archive("source", "tar", get_built_source("gaze360").root)
    stderr = run_cli_expecting_error("build gaze360 --root source.tar")
    assert "works only in an extracted directory" in stderr


def test_corrupt_hdf5_member_of_zip_is_named(get_built_source):
    root = get_built_source("eth-xgaze").root
    archive = Path(shutil.make_archive("source", "zip", root))
    with zipfile.ZipFile(archive) as zip_file:
        member = next(item for item in zip_file.infolist() if item.filename.endswith(".h5"))
    crc_bytes = member.CRC.to_bytes(4, "little")
    archive.write_bytes(archive.read_bytes().replace(crc_bytes, bytes(4)))
    stderr = run_cli_expecting_error("build eth-xgaze --root source.zip --out out")
    assert Path(member.filename).name in stderr
    assert "CRC-32" in stderr
