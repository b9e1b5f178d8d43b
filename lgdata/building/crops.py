"""`lgdata crops`: the normalized face images of a dataset's rows, for appearance-based models."""

import math
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import simplejpeg

from lgdata.building.crop_checks import check_alignment, check_option_files
from lgdata.building.crop_files import Hdf5CropWriter, ParquetCropWriter
from lgdata.building.local_executor import map_chunks
from lgdata.building.plan import BuildPlan, plan_build
from lgdata.building.registry import SourceArgument, get_source_name, merge_options
from lgdata.concurrency.cpus import get_cpu_count
from lgdata.concurrency.progress import create_progress_bar
from lgdata.dataset.arrays import to_numpy
from lgdata.dataset.crops_record import CROPS_RECORD_FILE, create_crops_record, read_crops_record
from lgdata.dataset.fingerprints import load_image_digests
from lgdata.dataset.manifest import (
    FINGERPRINTS_FILE,
    MANIFEST_FILE,
    ORIGIN_BUILT,
    BuildSettings,
    Manifest,
    find_manifest,
    select_config,
)
from lgdata.dataset.schema import DEFAULT_CONFIG
from lgdata.errors import Argument, FileError, LgdataError
from lgdata.extraction.face_crop import crop_face
from lgdata.extraction.image_prefetch import read_sample_images
from lgdata.geometry.normalization import NORMALIZED_CAMERA_MATRIX, compute_normalizing_warp
from lgdata.hub.location import Location
from lgdata.io.files import write_json
from lgdata.io.images import DecodedImage
from lgdata.io.output_directory import OutputDirectory
from lgdata.source import Loader, Sample, Shard

FORMATS = ("both", "parquet", "hdf5")
_CROP_SIZES_PX = range(32, 1025)
_JPEG_QUALITY = 95
_ALIGNMENT_CHECK_ROWS_PER_SPLIT = 12


@dataclass(frozen=True)
class _CropJob:
    loader: Loader
    crop_size: int
    was_rescaled: bool  # The images are prenormalized, and the build did not normalize them again.
    output_format: str


@dataclass(frozen=True)
class _CropRow:
    """One row of the dataset, joined with the loader's row for the same sample."""

    loader_row: object
    table_index: int  # In the table of the row's split.
    rotation: np.ndarray  # (3, 3) R_n
    face_center: np.ndarray  # (3,) millimeters
    image_digest: int  # 0 if the dataset has no fingerprint for the row.


def crops(
    source: SourceArgument,
    root: Path | str | None = None,
    *,
    dataset: Path | str,
    out: Path | str,
    size: int = 224,
    format: str = "both",
    workers: int | None = None,
    overwrite: bool = False,
    subject_column: str | None = None,
    independent: bool = False,
    camera_file: Path | str | None = None,
    options: Mapping[str, object] | None = None,
) -> Path:
    """Write the normalized face crop of each row of `dataset`, and return the output directory.

    Args:
        source: The source that the dataset was built from.
        root: The source's directory, as for `build`.
        dataset: A dataset directory or a Hub id, with an optional `:CONFIG`.
        out: The output directory, which must be outside any dataset.
        size: The width and height of each crop, in pixels.
        format: `"parquet"` for `load_dataset`, `"hdf5"` for ETH-XGaze's layout, or `"both"`.
        workers: The number of processes. By default the available CPU cores.
        overwrite: Replace existing crops in `out`.
        subject_column: For `folder`, the column of the labels that identifies the subject.
        independent: For `folder`, declare that no two images show the same person.
        camera_file: For `folder`, OpenCV's calibration file of the camera. It must be the build's.
        options: The source's other options that are paths. The dataset records the rest.
    """
    if format not in FORMATS or size not in _CROP_SIZES_PX:
        raise LgdataError(
            t"{Argument('format')} must be one of {', '.join(FORMATS)}, and {Argument('size')} "
            t"from {_CROP_SIZES_PX[0]} to {_CROP_SIZES_PX[-1]:,}."
        )
    output = OutputDirectory.from_path(out)
    location = Location.from_name(dataset)
    with output.hold_lock():
        _check_output(output, overwrite)
    manifest = _load_manifest(location, get_source_name(source))
    settings = manifest.settings
    options = merge_options(
        options, subject_column=subject_column, independent=independent, camera_file=camera_file
    )
    plan = plan_build(source, root, settings.limit, {**settings.options, **options})
    loader = plan.loader
    fingerprints_path = location.fetch_file(manifest.path_prefix + FINGERPRINTS_FILE)
    if settings.origin != ORIGIN_BUILT and not loader.prenormalised:
        raise LgdataError(
            f"{dataset} was imported, and does not record how its faces were normalized."
        )
    check_option_files(settings, loader)
    was_rescaled = loader.prenormalised and not settings.recipe.renormalise
    job = _CropJob(loader, size, was_rescaled, format)
    with (
        output.stage_replacement() as staging_directory,
        create_progress_bar("crops", manifest.retention.overall.kept, "faces") as progress_bar,
    ):
        _check_output(output, overwrite)  # Another process may have finished meanwhile.
        parquet_writer = ParquetCropWriter(staging_directory)
        hdf5_writer = Hdf5CropWriter(staging_directory)
        for split, table, chunks in _iter_splits(location, manifest, plan, fingerprints_path):
            if not loader.prenormalised:
                _check_split_alignment(settings, loader, table, chunks)
            results = map_chunks(_crop_chunk, job, chunks, workers or get_cpu_count())
            for chunk, (crops_rgb, jpeg_images) in zip(chunks, results, strict=True):
                chunk_table = table.take([row.table_index for row in chunk.rows])
                if jpeg_images:
                    parquet_writer.write_rows(split, chunk_table, jpeg_images)
                if crops_rgb is not None:
                    hdf5_writer.write_rows(split, chunk_table, crops_rgb)
                progress_bar.update(len(chunk_table))
        parquet_writer.finish_files()
        hdf5_writer.finish_files()
        if fingerprints_path:
            shutil.copyfile(fingerprints_path, staging_directory / FINGERPRINTS_FILE)
        record = create_crops_record(staging_directory, size, manifest)
        write_json(staging_directory / CROPS_RECORD_FILE, record)
        _check_output(output, overwrite)  # The user may have added files meanwhile.
    output.remove_empty_work_directory()
    return output.path


def _check_output(output: OutputDirectory, overwrite: bool) -> None:
    """Raise `LgdataError` if `output` contains anything that may not be replaced."""
    if output.read_existing_record(CROPS_RECORD_FILE, read_crops_record) and not overwrite:
        raise LgdataError(
            t"{output.path} already contains crops. Pass a different {Argument('out')}, or "
            t"{Argument('overwrite', True)} to replace them."
        )


def _load_manifest(location: Location, source: str) -> Manifest:
    """Return the record of the config at `location`, which must be built from `source`."""
    manifest = find_manifest(location)
    if manifest is None:
        raise LgdataError(f"{location.path} has no {MANIFEST_FILE}, so lgdata did not write it.")
    manifest = select_config(manifest, location)
    if manifest.settings.source != source:
        raise LgdataError(
            f"{location.path} was built from {manifest.settings.source}, not {source}."
        )
    return manifest


def _iter_splits(
    location: Location, manifest: Manifest, plan: BuildPlan, fingerprints_path: Path | None
) -> Iterator[tuple[str, pa.Table, list[Shard]]]:
    """Yield each split's name, its table, and the chunks of `plan` that contain its rows.

    The rows of those chunks are `_CropRow` objects, in the order of the table.
    """
    loader_rows_by_id: dict[str, tuple[int, object]] = {}
    for chunk_index, chunk in enumerate(plan.chunks):
        loader_rows_by_id |= {
            sample.id: (chunk_index, loader_row)
            for sample, loader_row in zip(plan.loader.samples(chunk), chunk.rows, strict=True)
        }
    table_files = [file for file in manifest.tables if file.config == DEFAULT_CONFIG]
    for split in dict.fromkeys(file.split for file in table_files):
        paths = [location.fetch_file(file.path) for file in table_files if file.split == split]
        table = pa.concat_tables(pq.ParquetFile(path).read() for path in paths)
        ids = table["id"].to_pylist()
        missing_ids = [row_id for row_id in ids if row_id not in loader_rows_by_id]
        if missing_ids:
            raise LgdataError(
                f"{plan.loader.root} lacks {len(missing_ids):,} of the dataset's rows, such as "
                f"{missing_ids[0]}."
            )
        rotations = to_numpy(table["rotation"]).reshape(-1, 3, 3)
        face_centers = to_numpy(table["face_center"])
        if fingerprints_path:
            image_digests = load_image_digests(fingerprints_path, ids).tolist()
        else:
            image_digests = [0] * len(ids)
        # Evaluation pairs crops with rows by index, so a chunk is split where the table leaves it.
        chunks = []
        chunk_indices = [loader_rows_by_id[row_id][0] for row_id in ids]
        for chunk_index, row_indices in groupby(range(len(ids)), chunk_indices.__getitem__):
            rows = [
                _CropRow(
                    loader_rows_by_id[ids[index]][1],
                    index,
                    rotations[index],
                    face_centers[index],
                    image_digests[index],
                )
                for index in row_indices
            ]
            chunks.append(replace(plan.chunks[chunk_index], rows=rows))
        yield split, table, chunks


def _check_split_alignment(
    settings: BuildSettings, loader: Loader, table: pa.Table, chunks: list[Shard]
) -> None:
    """Run `check_alignment` on evenly spaced rows of one split's `table`."""
    step = math.ceil(len(table) / _ALIGNMENT_CHECK_ROWS_PER_SPLIT)
    rows = []
    samples: list[Sample] = []
    for chunk in chunks:
        selected_rows = [row for row in chunk.rows if row.table_index % step == 0]
        if selected_rows:
            rows += selected_rows
            samples += _list_samples(loader, replace(chunk, rows=selected_rows))
    landmarks = to_numpy(table["landmarks"].take([row.table_index for row in rows]))
    check_alignment(
        settings,
        loader,
        samples,
        landmarks.reshape(len(rows), -1, 2),
        np.array([row.rotation for row in rows], float),
        np.array([row.face_center for row in rows], float),
    )


def _list_samples(loader: Loader, chunk: Shard) -> list[Sample]:
    """Return the samples of `chunk`, whose rows are `_CropRow` objects."""
    return list(loader.samples(replace(chunk, rows=[row.loader_row for row in chunk.rows])))


def _crop_chunk(job: _CropJob, chunk: Shard) -> tuple[np.ndarray | None, list[bytes]]:
    """Crop the face of each row of `chunk`.

    Returns:
        The crops as (n, size, size, 3) uint8 RGB, or None if HDF5 is not requested; and the crops
        encoded as JPEG, or an empty list if Parquet is not requested.
    """
    samples = _list_samples(job.loader, chunk)
    read_results = read_sample_images(samples, job.loader)
    crops_rgb = []
    for row, sample, read_result in zip(chunk.rows, samples, read_results, strict=True):
        image = read_result.image
        if not isinstance(image, DecodedImage):
            raise image
        # A rendered image has no file, and its least significant bits may depend on the CPU.
        if sample.file and row.image_digest and row.image_digest != read_result.checksum:
            raise FileError(
                sample.file, f"is not the image that the dataset was built from (id {sample.id})"
            )
        intrinsics = job.loader.lens(sample, image)
        warp = _compute_warp(job, row, sample, intrinsics.camera_matrix)
        crops_rgb.append(crop_face(image, intrinsics, warp, job.crop_size))
    jpeg_images = []
    if job.output_format != "hdf5":
        jpeg_images = [simplejpeg.encode_jpeg(crop, _JPEG_QUALITY) for crop in crops_rgb]
    return None if job.output_format == "parquet" else np.array(crops_rgb), jpeg_images


def _compute_warp(
    job: _CropJob, row: _CropRow, sample: Sample, camera_matrix: np.ndarray
) -> np.ndarray:
    """Return the (3, 3) homography M that the build applied to `row`."""
    if not job.loader.prenormalised:
        return compute_normalizing_warp(
            row.rotation.astype(float), row.face_center.astype(float), camera_matrix
        )
    # A prenormalized image keeps its scale, and is rotated only as the build rotated its label.
    source_rotation = np.eye(3) if sample.rotation is None else sample.rotation
    relative_rotation = np.eye(3) if job.was_rescaled else row.rotation @ source_rotation.T
    return NORMALIZED_CAMERA_MATRIX @ relative_rotation @ np.linalg.inv(camera_matrix)
