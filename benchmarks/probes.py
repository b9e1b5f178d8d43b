"""Measurements inside one process, through the Python API.

`python -m benchmarks.probes FUNCTION ARGUMENT...` prints the function's result as JSON. Every
argument is a string. Imports are local, so that they add to no other probe's time or memory.
"""

import json
import pickle
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import lgdata
from benchmarks.timing import ROUND_COUNT

_ROWS_PER_CHUNK = 256


def _time_call(function, *arguments, **options):
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def time_api_call(function_name, arguments_json):
    """Return the seconds for one call of `lgdata.<function_name>`, excluding its import."""
    arguments, options = json.loads(arguments_json)
    return _time_call(getattr(lgdata, function_name), *arguments, **options)


def measure_build_rate(source, root, output_directory, recipe, backend):
    """Build `source`, and derive the steady-state rate from the chunks' modification times."""
    from lgdata.building.chunk_files import read_chunk

    lgdata.build(source, root, output_directory, recipe=recipe, backend=backend, workers=2)
    dataset = Path(output_directory)
    # Each config has a directory, and its chunks have the same names and about the same times.
    paths_by_name = {
        path.name: path for path in dataset.parent.glob(f".{dataset.name}.work/*/*.chunk")
    }
    chunks = sorted(
        (path.stat().st_mtime, len(read_chunk(path, ["id"]))) for path in paths_by_name.values()
    )
    write_times, row_counts = np.array(chunks).T
    # From each worker's first chunk to its last. The last chunks are short, so both stay busy.
    steady_seconds = write_times[-2:].mean() - write_times[:2].mean()
    return {
        "images_per_second": row_counts[2:].sum() / steady_seconds,
        "image_count": row_counts.sum(),
    }


def time_fastest_file_operation(root):
    """Return the seconds for the fastest of a `stat`, an `open` and a `read` under `root`."""
    path = next(path for path in Path(root).rglob("*") if path.is_file())
    with path.open("rb", buffering=0) as file:
        return min(_time_call(path.stat), _time_call(path.open), _time_call(file.read, 1))


def compare_jpeg_decoding(image_path):
    """Return ratios of the time of `read_image` to that of OpenCV's full decode of `image_path`."""
    import cv2

    from lgdata.io.images import read_image

    return [
        _time_call(read_image, Path(image_path)) / _time_call(cv2.imread, image_path)
        for _ in range(9)
    ]


def measure_live_latency(video_path):
    """Return the seconds from each frame of `video_path`, played in real time, to its result."""
    arrival_times = {}

    def read_frames():
        for index, image in enumerate(lgdata.camera_frames(video_path)):
            arrival_times[index] = time.perf_counter()
            yield image

    frames = lgdata.GazePredictor().stream(read_frames(), live=True)
    return [time.perf_counter() - arrival_times[frame.index] for frame in frames]


def compare_importance_times(run, dataset, repeat_count):
    """Return lgdata's and the reference's seconds for `repeat_count` permutations, for each round.

    The time of a call with two permutations is subtracted, to exclude the setup.
    """
    from benchmarks import reference

    functions = [
        partial(function, run, dataset)
        for function in (lgdata.importance, reference.compute_importance)
    ]
    for function in functions:
        function(repeats=2)
    return [
        [
            _time_call(function, repeats=int(repeat_count) + 2) - _time_call(function, repeats=2)
            for function in functions
        ]
        for _ in range(ROUND_COUNT)
    ]


def plan_folder(root):
    """Return the number of samples in the plan for the `folder` source at `root`."""
    from lgdata.building.plan import plan_build

    return plan_build("folder", root, None, {}).sample_count


def time_planning():
    """Return the seconds to plan a build from labels of the real size, for each source."""
    from lgdata.building.plan import plan_build

    label_writers = {
        "gaze360": _write_gaze360_labels,
        "gazegene": _write_gazegene_labels,
        "gazecapture": _write_gazecapture_labels,
    }
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        for write_labels in label_writers.values():
            write_labels(root)
        return {source: _time_call(plan_build, source, root, None, {}) for source in label_writers}


def _write_gaze360_labels(root):
    from scipy.io import savemat

    row_indices = np.arange(197_588)
    metadata = {
        "recording": row_indices % 80,
        "person_identity": row_indices % 7,
        "frame": row_indices,
        "split": row_indices // 80 % 4,
        "recordings": np.array([f"rec_{index:03d}" for index in range(80)], object),
    }
    for name, width in {"gaze_dir": 3, "person_head_bbox": 4, "person_eyes2d": 2}.items():
        metadata[name] = np.ones((len(row_indices), width))
    savemat(root / "metadata.mat", metadata)


def _write_gazegene_labels(root):
    row_count = 2000
    labels = dict.fromkeys(
        ["visual_axis_L", "visual_axis_R", "head_T_vec"], np.ones((row_count, 3))
    )
    labels |= dict.fromkeys(["head_R_mat", "intrinsic_matrix_cropped"], np.ones((row_count, 3, 3)))
    image_paths = [f"imgs/camera0/subject1_{index:04d}.jpg" for index in range(row_count)]
    content = pickle.dumps(labels | {"img_path": image_paths})
    for subject_index, camera_index in np.ndindex(56, 9):
        directory = root / f"subject{subject_index + 1}/labels"
        directory.mkdir(parents=True, exist_ok=True)
        for label_type in ("gaze", "complex"):
            (directory / f"{label_type}_label_camera{camera_index}.pkl").write_bytes(content)


def _write_gazecapture_labels(root):
    frame_count = 1660
    frames_json = json.dumps([f"{index:05d}.jpg" for index in range(frame_count)])
    targets_json = json.dumps(
        {
            "XCam": [1.5] * frame_count,
            "YCam": [-2.5] * frame_count,
            "Orientation": [1] * frame_count,
        }
    )
    for subject_index in range(1474):
        directory = root / f"{subject_index:05d}"
        directory.mkdir()
        (directory / "frames.json").write_text(frames_json)
        (directory / "info.json").write_text('{"Dataset": "train"}')
        for filename in ("dotInfo.json", "screen.json"):
            (directory / filename).write_text(targets_json)


def time_assembly(row_count, mesh_flag, output_directory):
    """Return the seconds to assemble `row_count` random rows from disk, with card and figures.

    A `mesh_flag` of "mesh" includes the full mesh.
    """
    import pyarrow as pa

    from lgdata.building.assemble import DatasetContents, assemble_dataset
    from lgdata.building.chunk_files import write_chunk
    from lgdata.building.chunks import ChunkResult, load_chunk_rows
    from lgdata.dataset.arrays import to_table
    from lgdata.dataset.manifest import BuildSettings
    from lgdata.dataset.retention import RetentionCounts
    from lgdata.dataset.schema import DEFAULT_CONFIG, build_schema
    from lgdata.geometry.directions import angles_to_vectors
    from lgdata.loaders.gazegene import GazeGene

    rng = np.random.default_rng(0)
    include_mesh = mesh_flag == "mesh"
    schema = build_schema(DEFAULT_CONFIG, include_mesh)
    columns = {}
    for field in schema:
        row_shape = (field.type.list_size,) if pa.types.is_fixed_size_list(field.type) else ()
        columns[field.name] = rng.normal(0, 0.4, (_ROWS_PER_CHUNK, *row_shape))
    constants = {"id": "", "subject": "", "camera": 0, "frame": 0, "recovered": False}
    columns |= {name: [value] * _ROWS_PER_CHUNK for name, value in constants.items()}
    columns["gaze"] = angles_to_vectors(rng.normal(0, 0.4, (_ROWS_PER_CHUNK, 2)))
    reasons = pa.array([None if index % 6 else "no_face" for index in range(_ROWS_PER_CHUNK)])
    checksums = pa.array(range(_ROWS_PER_CHUNK), pa.uint64())
    chunk_table = (
        to_table(columns, schema)
        .append_column("reason", reasons)
        .append_column("digest", checksums)
    )

    output_directory = Path(output_directory)
    output_directory.mkdir()
    chunk = ChunkResult("train", output_directory.with_suffix(".chunk"), RetentionCounts())
    write_chunk(chunk.path, chunk_table)

    def iter_tables(split):
        chunk_count = int(row_count) // _ROWS_PER_CHUNK * (8 if split == "train" else 1) // 10
        for chunk_index in range(chunk_count):
            ids = [f"{split}/{chunk_index}/{index}" for index in range(_ROWS_PER_CHUNK)]
            subjects = [f"{split}{chunk_index % 20}"] * _ROWS_PER_CHUNK
            table = load_chunk_rows(chunk)
            yield table.set_column(0, "id", [ids]).set_column(1, "subject", [subjects])

    settings = BuildSettings("gazegene", backend="openvino", mesh=include_mesh)
    contents = DatasetContents(GazeGene.info, settings, iter_tables, ["random rows"])
    return _time_call(assemble_dataset, output_directory, contents)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:]), default=float))
