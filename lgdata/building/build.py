"""`lgdata build`: the whole pipeline from a source to a dataset directory."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from lgdata.building.chunk_keys import compute_build_key
from lgdata.building.chunks import (
    ChunkResult,
    ConfigResults,
    Job,
    delete_stale_chunks,
    delete_stale_directories,
    extract_chunk,
    find_cached_chunks,
)
from lgdata.building.configs import arrange_configs, check_configs, resolve_recipes
from lgdata.building.contents import (
    check_kept_count,
    create_contents,
    get_kept_columns,
    report_read_errors,
    sum_counts,
)
from lgdata.building.detectors import index_landmarks, resolve_provider
from lgdata.building.local_executor import map_chunk_batches, map_chunks
from lgdata.building.output_dataset import OutputDataset
from lgdata.building.path_options import describe_path_options
from lgdata.building.plan import BuildPlan, count_rows, plan_build
from lgdata.building.registry import SourceArgument, get_source_name, merge_options
from lgdata.building.slurm import Slurm, run_on_slurm
from lgdata.cards.figures import preload_plotting
from lgdata.concurrency.cpus import get_cpu_count
from lgdata.concurrency.progress import create_progress_bar
from lgdata.dataset.manifest import BuildSettings, Manifest
from lgdata.dataset.retention import RetentionCounts
from lgdata.detect.backends import (
    BackendProvider,
    BuiltinProvider,
    DetectorArgument,
    bind_recipe,
    prepare_backend,
)
from lgdata.errors import Argument, FileError, LgdataError, MissingImageError, format_list
from lgdata.recipes import Recipe
from lgdata.source import Loader, Shard

log = logging.getLogger(__name__)

_BUILD_KEY_HEX_DIGITS = 16
# `BuildSettings` records these as `limit` and `kept_columns`.
_DERIVED_OPTIONS = ("size", "keep_columns")
_CHECK_PROGRESS_DELAY_SECONDS = 2


def build(
    source: SourceArgument,
    root: Path | str | None = None,
    out: Path | str | None = None,
    *,
    recipe: str | Recipe | Sequence[str | Recipe] = "paper",
    eyes: str | None = None,
    mesh: bool = False,
    backend: str = "openvino",
    detector: DetectorArgument | None = None,
    landmarks: Path | str | None = None,
    workers: int | None = None,
    limit: int | None = None,
    append: bool = False,
    overwrite: bool = False,
    allow_partial: bool = False,
    trust_labels: bool = False,
    shard: tuple[int, int] | None = None,
    slurm: Slurm | None = None,
    name: str | None = None,
    license: str | None = None,
    seed: int | None = None,
    subject_column: str | None = None,
    independent: bool = False,
    camera_file: Path | str | None = None,
    keep_columns: str | Sequence[str] | None = None,
    options: Mapping[str, object] | None = None,
) -> Path:
    """Convert a source's images into a landmark dataset, and return its directory.

    Chunks that an earlier call completed are reused.

    Args:
        source: The name of one of `lgdata.sources()`, or your own loader or its class.
        root: The source's directory or its parent, an archive, or a URL. By default `raw/SOURCE`,
            under `$LGDATA_RAW`.
        out: The output directory. By default `landmarkgaze/NAME`.
        recipe: `"paper"`, `"refined"` or a `Recipe`; or several, as a sequence or as
            `"paper,refined"`. Each becomes a config, and the first is the default one. The other
            configs of an existing dataset are kept.
        eyes: With `refined`, the name of your own eye network, from `train_eyes`.
        mesh: Also store all 478 mesh points.
        backend: `"openvino"`, or `"mediapipe"` to run the MediaPipe library.
        detector: Your own `lgdata.Detector`, its class, or the name of an entry point. With
            `landmarks`, a name for the tool that wrote the file.
        landmarks: A CSV or Parquet file to use in place of a detector: `id`, then `33_x`, `33_y`
            and so on, by mesh index, in image pixels.
        workers: The number of processes. By default the available CPU cores, or 4 per Slurm job.
        limit: Select only this many samples, distributed over all splits.
        append: Add the samples that are present now to the dataset in `out`, or start one.
        overwrite: Replace a different or a larger dataset. With `append`, replace only the rows
            whose ids now have different images.
        allow_partial: Finish despite unreadable files, and mark the dataset as partial.
        trust_labels: Finish even if the labels contradict the head poses and iris positions.
        shard: `(i, n)` extracts every n-th chunk, starting at index i, and skips the assembly.
        slurm: Run as a Slurm job array, wait for it, and assemble.
        name: For `folder` and `gazehub`, the dataset's name.
        license: For `folder` and `gazehub`, the dataset's license.
        seed: For `synthetic`, the random seed of the rendered faces.
        subject_column: For `folder`, the column of the labels that identifies the subject.
        independent: For `folder`, declare that no two images show the same person.
        camera_file: For `folder`, OpenCV's calibration file of the camera.
        keep_columns: For `folder`, further columns of the labels to store in the tables.
        options: The source's other options, by name.
    """
    if shard and (slurm or not 0 <= shard[0] < shard[1]):
        raise LgdataError(
            t"{Argument('shard')} I/N needs I from 0 to N - 1, and cannot be combined with "
            t"{Argument('slurm')}."
        )
    recipes = resolve_recipes(recipe, eyes)
    if keep_columns is not None and not isinstance(keep_columns, str):
        keep_columns = ",".join(keep_columns)
    options = merge_options(
        options,
        name=name,
        license=license,
        seed=seed,
        subject_column=subject_column,
        independent=independent,
        camera_file=camera_file,
        keep_columns=keep_columns or None,
    )
    plan = plan_build(source, root, limit, options)
    loader = plan.loader
    if append:
        from lgdata.building import appending  # It imports Polars, which other builds do not need.

        if limit is not None and loader.marker:
            raise LgdataError(
                t"{Argument('append', True)} cannot be combined with {Argument('limit')}, which "
                t"selects its samples from the whole source."
            )
        errors = [error for error in plan.file_errors if not isinstance(error, MissingImageError)]
        plan = replace(plan, file_errors=errors)
    output = OutputDataset.from_arguments(out, loader.describe().name, overwrite)
    provider = resolve_provider(detector, landmarks, output.directory.work_directory, backend)
    recipes = [bind_recipe(item, provider) for item in recipes]
    source_name = get_source_name(source)
    configs = [_create_settings(source_name, plan, item, provider, mesh) for item in recipes]
    if plan.file_errors:
        messages = [str(error) for error in plan.file_errors]
        log.warning("These files cannot be read:%s", format_list(messages))
    old = output.read_manifest()
    if old and append:
        appending.check_appendable(output.path, old, configs, loader)
    elif old:
        # Unreadable files also reduce the sample count, and are the more useful error to report.
        should_check_count = allow_partial or not plan.file_errors
        check_configs(output, old, configs, plan.sample_count if should_check_count else None)
    for item in recipes:
        prepare_backend(provider, item)

    job = Job(
        loader, {_get_chunk_directory(output, loader, item): item for item in configs}, provider
    )
    plan_whole_source = partial(plan_build, source, root, None, options)
    landmarks_index = index_landmarks(provider, plan, plan_whole_source, is_shared=bool(shard))
    if shard:
        chunks = plan.chunks[shard[0] :: shard[1]]
        with landmarks_index:
            results, file_errors = _extract_chunks(job, chunks, workers or get_cpu_count())
        first_results = next(iter(results.values()))
        report_read_errors(first_results, file_errors, allow_partial, append, has_all_chunks=False)
        log.info(
            "Shard %d/%d is done. Once all are, run again without %s.", *shard, Argument("shard")
        )
        return output.path

    # Appends from different roots take turns, because each deletes the chunks of the others.
    with output.hold_append_lock() if append else nullcontext(), landmarks_index:
        if slurm:
            run_on_slurm(
                job, plan.chunks, workers, slurm, output.directory.work_directory / "slurm"
            )
            workers = 1  # This may be a login node, and only cache checks and the assembly remain.
        results, file_errors = _extract_chunks(job, plan.chunks, workers or get_cpu_count())
        file_errors = plan.file_errors + file_errors
        first_results = next(iter(results.values()))  # Read errors do not depend on the recipe.
        report_read_errors(first_results, file_errors, allow_partial, append, has_all_chunks=True)
        if not (append and old):
            for config_results in results.values():
                check_kept_count(sum_counts(config_results))
        contents = [
            create_contents(plan, settings, results[directory], file_errors)
            for directory, settings in job.configs.items()
        ]
        combine = appending.merge_contents if append else arrange_configs
        manifest = output.write_configs(
            partial(combine, output, plan, contents), trust_labels, check_rows=not append
        )
        _prune_cache(output, job, results, manifest)
    return output.path


def _create_settings(
    source: str, plan: BuildPlan, recipe: Recipe, provider: BackendProvider, mesh: bool
) -> BuildSettings:
    loader = plan.loader
    is_limited = plan.sample_count < plan.available_count or loader.marker is None
    return BuildSettings(
        source,
        recipe=recipe,
        backend=provider.name if isinstance(provider, BuiltinProvider) else None,
        padding=loader.padding,
        mesh=mesh,
        limit=plan.sample_count if is_limited else None,
        options={
            key: value for key, value in loader.options().items() if key not in _DERIVED_OPTIONS
        },
        path_options=describe_path_options(loader),
        kept_columns=get_kept_columns(loader),
        detector_checksum=provider.checksum,
    )


def _get_chunk_directory(output: OutputDataset, loader: Loader, settings: BuildSettings) -> Path:
    build_key = compute_build_key(replace(settings, kept_columns={}), loader)
    return output.directory.work_directory / build_key[:_BUILD_KEY_HEX_DIGITS]


def _extract_chunks(
    job: Job, chunks: Sequence[Shard], worker_count: int
) -> tuple[dict[Path, list[ChunkResult]], list[FileError]]:
    """Extract the `chunks` that are not cached.

    Returns each config's results in order, by its chunk directory, and the errors.
    """
    results: list[ConfigResults | FileError | None] = [None] * len(chunks)
    if all(directory.exists() for directory in job.configs):
        # This is slow if the source was copied, because every image is then read and hashed.
        with create_progress_bar(
            "checking", count_rows(chunks), "images", delay=_CHECK_PROGRESS_DELAY_SECONDS
        ) as progress_bar:
            cached_results = map_chunk_batches(find_cached_chunks, job, chunks, worker_count)
            for index, cached_result in enumerate(cached_results):
                results[index] = cached_result
                progress_bar.update(len(chunks[index].rows))
    first_directory = next(iter(job.configs))
    counts = sum(
        (result[first_directory].counts for result in results if isinstance(result, dict)),
        RetentionCounts(),
    )
    if counts.sample_count:
        log.info("%s samples were already done.", f"{counts.sample_count:,}")
    pending_indices = [index for index, result in enumerate(results) if result is None]
    pending_chunks = [chunks[index] for index in pending_indices]
    with create_progress_bar(job.source, count_rows(pending_chunks), "images") as progress_bar:
        new_results = map_chunks(
            extract_chunk,
            job,
            pending_chunks,
            worker_count,
            has_small_results=True,
            on_submitted=preload_plotting,
        )
        for index, result in zip(pending_indices, new_results, strict=True):
            results[index] = result
            if isinstance(result, dict):
                counts += result[first_directory].counts
                progress_bar.set_postfix_str(f"{counts.retention_rate:.1%} kept", refresh=False)
            progress_bar.update(len(chunks[index].rows))
    completed = [result for result in results if isinstance(result, dict)]
    return (
        {directory: [result[directory] for result in completed] for directory in job.configs},
        [result for result in results if isinstance(result, FileError)],
    )


def _prune_cache(
    output: OutputDataset, job: Job, results: dict[Path, list[ChunkResult]], manifest: Manifest
) -> None:
    """Delete every chunk except `results` and those of the other configs in `manifest`."""
    settings = next(iter(job.configs.values()))
    config_directories = [
        _get_chunk_directory(output, job.loader, replace(settings, recipe=config.settings.recipe))
        for config in manifest.list_configs()
    ]
    delete_stale_directories({*job.configs, *config_directories})
    for directory, config_results in results.items():
        delete_stale_chunks(directory, config_results)
