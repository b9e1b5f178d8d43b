"""The `predict` function: validating its options, and connecting its inputs to its outputs."""

import logging
import time
import uuid
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from lgdata.baselines.runs import PRETRAINED, Run, load_run
from lgdata.concurrency.progress import create_progress_bar
from lgdata.errors import Argument, LgdataError
from lgdata.identity import UnidentifiableError, compute_cache_key
from lgdata.io.files import get_file_signature
from lgdata.io.outputs import (
    Output,
    check_not_inputs,
    is_stream,
    lock_output,
    protect_outputs,
    reserve_outputs,
    resolve_output_path,
)
from lgdata.io.video_reader import is_video
from lgdata.prediction.csv_writer import LiveTable, ResumableTable, StreamTable, Table
from lgdata.prediction.gaze import OK, Prediction
from lgdata.prediction.intrinsics import IntrinsicsResolver
from lgdata.prediction.media import ANNOTATED_VIDEO_SUFFIX, MediaFiles
from lgdata.prediction.media_processor import FrameResult, MediaProcessor
from lgdata.prediction.pipeline import GazePipeline

log = logging.getLogger(__name__)

_PROGRESS_BAR_DELAY_SECONDS = 2


@dataclass(frozen=True, repr=False)
class Predictions:
    """The result of `predict`.

    Attributes:
        rows: The rows of the table, unless `keep_rows` was False.
        unreadable: An error message for each file that could not be read completely.
        screen_error: A screen calibration's leave-one-out error, in pixels.
    """

    rows: list[Prediction] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    screen_error: float | None = None

    def __repr__(self) -> str:
        gaze_count = sum(row.status == OK for row in self.rows)
        row_summary = f"{len(self.rows):,} rows, {gaze_count:,} with a gaze"
        return f"{row_summary}; {len(self.unreadable):,} unreadable files"


def predict(
    input: Path | str | None = None,
    model: Run | Path | str = PRETRAINED,
    *,
    camera: int | Path | str | None = None,
    focal: float | None = None,
    camera_file: Path | str | None = None,
    out: Path | str | TextIO | None = None,
    draw: Path | str | None = None,
    figure: Path | str | None = None,
    calibration: Path | str | None = None,
    track: int | None = None,
    smooth: bool = False,
    keep_rows: bool = True,
    overwrite: bool = False,
) -> Predictions:
    """Predict the gaze of every face in an image, a video, a directory of them, or a live camera.

    Args:
        input: A file, or a directory that is searched recursively.
        model: A run, as for `load_run`.
        camera: A camera to read instead of `input` until interrupted, as for `camera_frames`.
        focal: The focal length in pixels. By default the file's metadata, or else the image width.
        camera_file: The camera matrix and distortion, as OpenCV's calibration writes them.
        out: A CSV file or an open stream. The same call resumes a file after an interruption.
        draw: A directory for annotated copies of the inputs.
        figure: A PNG or PDF file for a plot of one video's or live session's gaze over time.
        calibration: A `labels.csv` with a few images of one subject.
        track: The track id to calibrate. By default, the track that matches the subject.
        smooth: Average the gaze during fixations.
        keep_rows: Also return the rows. If False, memory use is independent of the input's length.
        overwrite: Replace outputs that this call cannot generate again, such as a live session's,
            an edited one, or one from other inputs or options. An input is never replaced.
    """
    if (input is None) == (camera is None):
        raise LgdataError(t"Pass either an input file or directory, or {Argument('camera')}.")
    if track is not None and not calibration:
        raise LgdataError(
            t"{Argument('track')} selects the track to calibrate, so it requires "
            t"{Argument('calibration')}."
        )
    media = MediaFiles.from_path(Path(input).expanduser()) if input is not None else None
    option_paths = [Path(path).expanduser() for path in (calibration, camera_file) if path]
    input_paths = [*(media.paths if media else [Path(str(camera)).expanduser()]), *option_paths]
    resolver = IntrinsicsResolver.from_options(focal, camera_file)
    pipeline = GazePipeline(load_run(model), None, len(media.paths) if media else 0)
    processor = MediaProcessor(pipeline, resolver, smooth, track)
    if isinstance(out, Path | str):
        out = resolve_output_path(out, inputs=input_paths, allow_stream=True)
    if figure:
        processor.figure_path = resolve_output_path(figure, suffixes=(".png", ".pdf"))
        if media and (len(media.paths) > 1 or not is_video(media.paths[0])):
            raise LgdataError(t"{Argument('figure')} requires a single video or a camera.")
    if draw:
        draw_directory = Path(draw).expanduser()
        if media:
            processor.annotated_paths = media.resolve_annotated_paths(draw_directory)
        else:
            processor.annotated_paths = {Path(str(camera)): _resolve_recording_path(draw_directory)}
    if calibration:
        from lgdata.prediction.calibration.label_file import read_calibration

        processor.calibration, calibration_paths = read_calibration(
            option_paths[0], processor.pipeline, resolver
        )
        reference_camera = processor.calibration.reference_camera
        processor.resolve_intrinsics = replace(resolver, reference_camera=reference_camera)
        input_paths.extend(calibration_paths)
    outputs = [out, processor.figure_path, *processor.annotated_paths.values()]
    check_not_inputs([output for output in outputs if isinstance(output, Path)], input_paths)

    screen = processor.calibration and processor.calibration.screen
    predictions = Predictions(screen_error=screen.error if screen else None)
    if media:
        _predict_files(processor, media.paths, out, overwrite, predictions, keep_rows)
    else:
        _predict_live(processor, camera or 0, out, overwrite, predictions, keep_rows)
    return predictions


def _predict_live(
    processor: MediaProcessor,
    camera: int | Path | str,
    out: Path | TextIO | None,
    overwrite: bool,
    predictions: Predictions,
    keep_rows: bool,
) -> None:
    with ExitStack() as stack:
        table: Table | None = StreamTable(out) if out else None
        if isinstance(out, Path) and not is_stream(out):
            stack.enter_context(lock_output(out))
            table = LiveTable(out, overwrite)
        stack.enter_context(reserve_outputs([processor.figure_path], None, overwrite=overwrite))
        results = processor.process_camera(camera)
        _collect_results(results, table, predictions, keep_rows, is_single_input=True)


def _predict_files(
    processor: MediaProcessor,
    paths: list[Path],
    out: Path | TextIO | None,
    overwrite: bool,
    predictions: Predictions,
    keep_rows: bool,
) -> None:
    table_path = out if isinstance(out, Path) and not is_stream(out) else None
    figure_path = processor.figure_path
    writes_files = table_path or figure_path or processor.annotated_paths
    cache_keys = _compute_cache_keys(processor, paths) if writes_files else {}
    annotated_outputs = {
        path: Output(annotated_path, [cache_keys[path]], overwrite)
        for path, annotated_path in processor.annotated_paths.items()
    }
    with ExitStack() as stack:
        table: Table | None = StreamTable(out) if out else None
        pending_paths = paths
        if table_path:
            stack.enter_context(lock_output(table_path))
            required_paths = {
                path for path, output in annotated_outputs.items() if not output.is_up_to_date()
            }
            required_paths.update(paths if figure_path else ())
            table = ResumableTable(table_path, cache_keys, required_paths, overwrite)
            pending_paths = table.pending_paths
        figure_key = cache_keys.get(paths[0])
        stack.enter_context(reserve_outputs([figure_path], figure_key, overwrite=overwrite))
        stack.enter_context(protect_outputs(annotated_outputs.values()))
        reused_count = len(paths) - len(pending_paths)
        if reused_count:
            log.info("%s files were already done.", f"{reused_count:,}")
        try:
            results = processor.process_files(pending_paths)
            _collect_results(results, table, predictions, keep_rows, len(paths) == 1)
        except KeyboardInterrupt as interrupt:
            if isinstance(table, ResumableTable) and table.working_path.is_file():
                interrupt.add_note(
                    f"The rows so far are in {table.working_path}. Run the same command to resume "
                    "with the unfinished files."
                )
            raise
    if reused_count:
        path_indices = {str(path): index for index, path in enumerate(paths)}
        predictions.rows.sort(key=lambda row: path_indices[row.path])


def _compute_cache_keys(processor: MediaProcessor, paths: Sequence[Path]) -> dict[Path, str]:
    """Return, for each of `paths`, the cache key of its rows, its annotated copy and its figure."""
    # The run's checksums cover its fitted estimator, and the pipeline is derived from the run.
    run = replace(processor.pipeline.run, estimator=None)
    options = replace(processor, pipeline=None, figure_path=None, annotated_paths={})  # type: ignore[arg-type]
    try:
        options_key = compute_cache_key(run, options)
    except UnidentifiableError as error:
        log.warning("This run's outputs cannot be resumed or recognized later: %s", error)
        options_key = uuid.uuid4().hex
    return {
        path: compute_cache_key(
            options_key, path, get_file_signature(path.stat()) if path.exists() else None
        )
        for path in paths
    }


def _collect_results(
    results: Generator[FrameResult],
    table: Table | None,
    predictions: Predictions,
    keep_rows: bool,
    is_single_input: bool,
) -> None:
    """Add each of `results` to `table` and to `predictions`."""
    with closing(results):
        # Nothing is written until there is a first row, so a bad input leaves no table behind.
        first_results = list(islice(results, 1))
        if is_single_input and first_results and first_results[0].error:
            raise first_results[0].error
        with (
            table.open_output() if table else nullcontext(),
            create_progress_bar(
                "predict", None, "frames", delay=_PROGRESS_BAR_DELAY_SECONDS
            ) as progress_bar,
        ):
            if keep_rows and isinstance(table, ResumableTable):
                predictions.rows.extend(table.read_reused_rows())
            for result in chain(first_results, results):
                if table:
                    table.add_result(result)
                if keep_rows:
                    predictions.rows.extend(result.rows)
                if result.error:
                    predictions.unreadable.append(str(result.error))
                progress_bar.update(bool(result.rows))


def _resolve_recording_path(directory: Path) -> Path:
    """Name a live recording in `directory` by its start time, so that it replaces no other."""
    name = time.strftime("camera-%Y%m%d-%H%M%S") + ANNOTATED_VIDEO_SUFFIX
    return resolve_output_path(directory / name)
