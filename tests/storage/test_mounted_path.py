"""A mounted archive behaves like the directory that it was made from."""

import gzip
import io
import os
import pickle
import shutil
import subprocess
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from lgdata.errors import FileError
from lgdata.io.random_access import open_random_access
from lgdata.storage import member_order
from lgdata.storage.index_cache import get_cache_directory
from lgdata.storage.path import mount_root

SUBJECTS = ("s1", "s2")


@pytest.fixture(autouse=True)
def isolated_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LGDATA_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def source():
    generator = np.random.default_rng(0)
    for subject in SUBJECTS:
        Path("source", subject, "images").mkdir(parents=True)
        Path("source", subject, "labels.txt").write_text(f"{subject} é\n" * 1000)
        for index in range(4):
            Path("source", subject, "images", f"{index}.jpg").write_bytes(generator.bytes(300_000))
    return Path("source")


def write_zip_with_tool(source, *options):
    if not shutil.which("zip"):
        pytest.skip("needs Info-ZIP's zip")
    subprocess.run(["zip", "-qr", *options, "../a.zip", "."], cwd=source, check=True)
    return "a.zip"


def write_subject_archives(source, archive_format="gztar", has_top_directory=True):
    for subject in SUBJECTS:
        directories = (source, subject) if has_top_directory else (source / subject, ".")
        shutil.make_archive(f"parts/{subject}", archive_format, *directories)
    return "parts"


def write_split_tar(source):
    content = Path(shutil.make_archive("whole", "gztar", source)).read_bytes()
    for number, start in enumerate(range(0, len(content), 1_000_000), 1):
        Path(f"a.tar.gz.{number:03d}").write_bytes(content[start : start + 1_000_000])
    return "a.tar.gz.001"


WRITERS = {
    "tar": lambda source: shutil.make_archive("a", "tar", source),
    "tar.gz": lambda source: shutil.make_archive("a", "gztar", source),
    "tar.bz2": lambda source: shutil.make_archive("a", "bztar", source),
    "zip": lambda source: shutil.make_archive("a", "zip", source),
    "zip64": lambda source: write_zip_with_tool(source, "-fz"),
    "spanned zip": lambda source: write_zip_with_tool(source, "-s", "500k"),
    "spanned zip64": lambda source: write_zip_with_tool(source, "-s", "500k", "-fz"),
    "split tar.gz": write_split_tar,
    "directory of archives": write_subject_archives,
    "archives with no top directory": lambda s: write_subject_archives(s, "zip", False),
    "tar of tar.gz": lambda s: shutil.make_archive("a", "tar", write_subject_archives(s)),
    "zip of tar": lambda s: shutil.make_archive("a", "zip", write_subject_archives(s, "tar")),
    "tar.gz of zip": lambda s: shutil.make_archive("a", "gztar", write_subject_archives(s, "zip")),
}


def read_tree(root):
    files = [path for path in root.rglob("*") if path.is_file()]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


@pytest.mark.parametrize("name", WRITERS)
def test_archive_has_same_files_as_directory(name, source):
    root = mount_root(WRITERS[name](source))
    assert read_tree(root) == read_tree(source)
    assert read_tree(pickle.loads(pickle.dumps(root))) == read_tree(source)
    assert root.mount.list_errors() == []


@pytest.mark.parametrize("pattern", ["*", "*/", "s[12]/images/*.jpg", "**/*.txt", "s1/x*", "s1"])
def test_glob_matches_pathlib(pattern, source):
    root = mount_root(WRITERS["tar"](source))
    matches = sorted(path.relative_to(root).as_posix() for path in root.glob(pattern))
    assert matches == sorted(path.relative_to(source).as_posix() for path in source.glob(pattern))


def test_path_methods_match_pathlib(source):
    root = mount_root(WRITERS["tar.gz"](source))
    assert (root / "s1/labels.txt").read_text("utf-8") == "s1 é\n" * 1000
    assert (root / "s1/images/../labels.txt").stat().st_size == 6000
    with (root / "s2/images/3.jpg").open("rb") as file:
        file.seek(-10, 2)
        assert file.read() == (source / "s2/images/3.jpg").read_bytes()[-10:]
    with pytest.raises(FileNotFoundError):
        (root / "s3").read_bytes()
    assert not (root / "../source/s1/labels.txt").exists()


def test_large_deflated_member_is_read_by_range():
    content = np.arange(9_000_000).tobytes()
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("large.h5", content)
    with (mount_root("a.zip") / "large.h5").open("rb") as file:
        for offset in (70_000_000, 5, 33_333_333):
            file.seek(offset)
            assert file.read(1000) == content[offset : offset + 1000]


@pytest.mark.parametrize("name", ["tar", "tar.gz", "tar.bz2", "zip"])
def test_truncated_archive_is_named_in_error(name, source):
    path = Path(WRITERS[name](source))
    path.write_bytes(path.read_bytes()[:1_500_000])
    with pytest.raises(FileError, match=rf"{path.name}: is truncated"):
        mount_root(path)


def test_tar_truncated_between_members_is_rejected(source):
    path = Path(WRITERS["tar"](source))
    with tarfile.open(path) as archive:
        offset = archive.getmembers()[-1].offset
    path.write_bytes(path.read_bytes()[:offset])
    with pytest.raises(FileError, match="truncated"):
        mount_root(path)


def test_missing_volume_is_named_in_error(source):
    WRITERS["spanned zip"](source)
    Path("a.z02").unlink()
    with pytest.raises(FileError, match=r"a\.z02 is missing"):
        mount_root("a.zip")


def test_encrypted_zip_is_rejected(source):
    with pytest.raises(FileError, match="is encrypted"):
        mount_root(write_zip_with_tool(source, "-P", "password"))


def test_corrupt_zip_member_fails_its_crc(source):
    path = Path(write_zip_with_tool(source, "-0"))
    image = (source / "s1/images/0.jpg").read_bytes()
    path.write_bytes(path.read_bytes().replace(image[:100], bytes(100)))
    with pytest.raises(OSError, match="CRC-32"):
        (mount_root(path) / "s1/images/0.jpg").read_bytes()


def test_corrupt_archive_among_others_is_reported(source):
    Path(write_subject_archives(source), "s2.tar.gz").write_bytes(b"not an archive")
    root = mount_root("parts")
    assert [path.name for path in root.iterdir()] == ["s1"]
    assert [error.file.name for error in root.mount.list_errors()] == ["s2.tar.gz"]


def test_index_is_made_once_and_rebuilt_if_corrupt(source):
    def get_index_inodes():
        return {path: path.stat().st_ino for path in get_cache_directory().glob("*.members")}

    mount_root(write_subject_archives(source))
    index_inodes = get_index_inodes()
    assert len(index_inodes) == 2
    Path("parts/README").write_text("A new file changes the listing, but no archive.")
    mount_root("parts")
    assert get_index_inodes() == index_inodes
    for path in get_cache_directory().glob("*.[ms][eq]*"):
        path.write_bytes(bytes(path.stat().st_size))
    assert read_tree(mount_root("parts") / "s1") == read_tree(source / "s1")


def test_unused_index_is_deleted(source):
    mount_root(WRITERS["tar"](source))
    old_paths = set(get_cache_directory().iterdir())
    for path in old_paths:
        os.utime(path, (0, 0))
    mount_root(WRITERS["zip"](source))
    assert old_paths
    assert not old_paths & set(get_cache_directory().iterdir())


def test_outer_tar_beside_its_extracted_archives_gives_each_subject_once(source):
    shutil.move(WRITERS["tar of tar.gz"](source), "parts")
    root = mount_root("parts")
    assert read_tree(root / "s2") == read_tree(source / "s2")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_zip_has_last_duplicate_and_code_page_437_names():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("JosX", "old")
        archive.writestr("JosX", "new")
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"JosX", "José".encode("cp437")))
    assert read_tree(mount_root("a.zip")) == {"José": b"new"}


@pytest.mark.parametrize("tar_format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT])
def test_tar_with_short_long_and_empty_members_has_same_files(tar_format, source):
    long_path = source / "s1" / ("d" * 90) / ("f" * 90)
    long_path.parent.mkdir()
    long_path.write_bytes(b"long")
    (source / "s1/empty").touch()
    (source / "s1/one block é").write_bytes(bytes(512))
    (source / "s1/link").symlink_to("labels.txt")
    with tarfile.open("a.tar", "w", format=tar_format) as archive:
        archive.add(source, ".")
    assert read_tree(mount_root("a.tar")) == read_tree(source)
    content = Path("a.tar").read_bytes()
    Path("a.tar").write_bytes(content.replace(b"s2/images/2.jpg", b"s2/images/9.jpg"))
    with pytest.raises(FileError, match="corrupt"):
        mount_root("a.tar")


def test_empty_and_compressible_zip_members_are_read():
    files = {"empty": b"", "zeros": bytes(100_000)}
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    assert read_tree(mount_root("a.zip")) == files


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("size", [100_000, 65 << 20])
def test_corrupt_zip_member_fails_its_crc_when_read_by_range(method, size):
    marker = b"0123456789"
    with zipfile.ZipFile("a.zip", "w", method, compresslevel=0) as archive:
        archive.writestr("large.h5", bytes(size) + marker)
    with open_random_access(mount_root("a.zip") / "large.h5") as file:
        assert file.read_range(size, 100) == marker
    Path("b.zip").write_bytes(Path("a.zip").read_bytes().replace(marker, marker[::-1]))
    for _ in range(2):  # The second time, the CRC is cached.
        with (
            pytest.raises(OSError, match="CRC-32"),
            open_random_access(mount_root("b.zip") / "large.h5") as file,
        ):
            file.read_range(0, 100)


@pytest.mark.parametrize(
    ("suffix", "is_shuffled", "expected_spacing_bytes"),
    [(".jpg", True, 64 << 10), (".jpg", False, 1 << 20), (".bmp", True, 1 << 20)],
)
def test_only_scattered_compressed_images_get_narrow_seek_spacing(
    suffix, is_shuffled, expected_spacing_bytes, monkeypatch
):
    monkeypatch.setattr(member_order, "_MAX_CACHED_SPAN_BYTES", 1 << 20)
    generator = np.random.default_rng(0)
    files = {
        f"s{index % 3}/{index:03d}{suffix}": generator.integers(
            200, size=40_000, dtype="u1"
        ).tobytes()
        for index in (generator.permutation(120) if is_shuffled else range(120))
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    content = buffer.getvalue()
    # Two gzip members, as `cat` of two files or bgzip gives.
    Path("a.tar.gz").write_bytes(
        gzip.compress(content[:999_999]) + gzip.compress(content[999_999:])
    )
    root = mount_root("a.tar.gz")
    with ThreadPoolExecutor(8) as executor:
        contents = executor.map(lambda name: (root / name).read_bytes(), sorted(files))
        assert dict(zip(sorted(files), contents, strict=True)) == files
    assert (root / min(files)).get_member().container.seek_spacing_bytes == expected_spacing_bytes
    assert root.mount.has_compressed_container()
    index_bytes = sum(path.stat().st_size for path in get_cache_directory().iterdir())
    assert index_bytes < 0.02 * Path("a.tar.gz").stat().st_size


def test_member_that_expands_a_thousandfold_is_read_by_range():
    Path("zeros").mkdir()
    Path("zeros/zeros.h5").write_bytes(bytes(30_000_000) + b"end")
    root = mount_root(shutil.make_archive("a", "gztar", "zeros"))
    with open_random_access(root / "zeros.h5") as file:
        assert file.read_range(20_000_000, 20_000_000) == bytes(10_000_000) + b"end"
