"""`lgdata preview`: inspect a few samples of a source before a long build."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from lgdata.building.chunk_keys import compute_build_key
from lgdata.building.contact_sheet import draw_contact_sheet
from lgdata.building.detectors import index_landmarks, resolve_provider
from lgdata.building.plan import plan_build
from lgdata.building.registry import SourceArgument, get_source_name, merge_options
from lgdata.dataset.manifest import BuildSettings
from lgdata.detect.backends import DetectorArgument, bind_recipe
from lgdata.detect.interface import Backend
from lgdata.errors import Argument, FileError, LgdataError
from lgdata.extraction.extract import extract_samples
from lgdata.extraction.outcome import Outcome
from lgdata.identity import compute_cache_key
from lgdata.io.images import write_image
from lgdata.io.outputs import reserve_outputs, resolve_output_path
from lgdata.recipes import Recipe, resolve_recipe
from lgdata.source import Loader, Sample

SHOW_CHOICES = ("spread", "worst", "excluded")
MAX_TILE_COUNT = 300
_SPREAD_OVERSAMPLING_FACTOR = 10


def preview(
    source: SourceArgument,
    root: Path | str | None = None,
    *,
    out: Path | str,
    show: str = "spread",
    count: int = 12,
    limit: int = 500,
    recipe: str | Recipe = "paper",
    detector: DetectorArgument | None = None,
    landmarks: Path | str | None = None,
    overwrite: bool = False,
    seed: int | None = None,
    subject_column: str | None = None,
    independent: bool = False,
    camera_file: Path | str | None = None,
    options: Mapping[str, object] | None = None,
) -> Path:
    """Draw a contact sheet of a source's faces, and return its path.

    Args:
        source: The name of one of `lgdata.sources()`, or your own loader or its class.
        root: The source's directory, as for `build`.
        out: A PNG or JPEG file.
        show: `"spread"` for evenly spaced samples, `"worst"` for the worst head pose fits, or
            `"excluded"` for excluded samples.
        count: The number of samples on the sheet.
        limit: The number of samples to search for `"worst"` and `"excluded"`.
        recipe: As for `build`.
        detector: As for `build`.
        landmarks: As for `build`.
        overwrite: Replace `out` even if the same call did not write it.
        seed: For `synthetic`, the random seed of the rendered faces.
        subject_column: For `folder`, the column of the labels that identifies the subject.
        independent: For `folder`, declare that no two images show the same person.
        camera_file: For `folder`, OpenCV's calibration file of the camera.
        options: The source's other options, as for `build`.
    """
    recipe = resolve_recipe(recipe)
    if show not in SHOW_CHOICES or not 0 < count <= MAX_TILE_COUNT:
        raise LgdataError(
            t"{Argument('show')} must be one of {', '.join(SHOW_CHOICES)}, and "
            t"{Argument('count')} from 1 to {MAX_TILE_COUNT}."
        )
    # Ten consecutive synthetic images show one subject, so `spread` plans more than it shows.
    limit = count * _SPREAD_OVERSAMPLING_FACTOR if show == "spread" else limit
    options = merge_options(
        options,
        seed=seed,
        subject_column=subject_column,
        independent=independent,
        camera_file=camera_file,
    )
    plan = plan_build(source, root, limit, options)
    loader = plan.loader
    samples = list(plan.iter_samples())
    input_paths = (sample.file for sample in samples if sample.file)
    output_path = resolve_output_path(out, suffixes=(".png", ".jpg", ".jpeg"), inputs=input_paths)
    if output_path.exists() and loader.marker and output_path.is_relative_to(loader.root):
        raise FileError(output_path, t"is inside the source. Pass a different {Argument('out')}.")
    with TemporaryDirectory() as work_directory:
        provider = resolve_provider(detector, landmarks, Path(work_directory))
        recipe = bind_recipe(recipe, provider)
        settings = BuildSettings(get_source_name(source), recipe=recipe)
        build_key = compute_build_key(settings, loader)
        cache_key = compute_cache_key(build_key, loader.root, show, count, limit)
        with (
            index_landmarks(provider, plan, partial(plan_build, source, root, None, options)),
            reserve_outputs([output_path], cache_key, overwrite=overwrite),
        ):
            backend = provider.open_backend(recipe)
            outcomes = _select_outcomes(samples, loader, recipe, backend, show, count)
            write_image(output_path, draw_contact_sheet(outcomes, loader))
    return Path(out).expanduser()


def _select_outcomes(
    samples: list[Sample], loader: Loader, recipe: Recipe, backend: Backend, show: str, count: int
) -> list[Outcome]:
    """Extract `samples`, and return at most `count` outcomes that match `show`."""
    if show == "spread":
        samples = _select_evenly(samples, count)
    outcomes = extract_samples(samples, loader, recipe, backend)
    if show == "worst":
        kept_outcomes = (outcome for outcome in outcomes if not outcome.reason)
        outcomes = sorted(kept_outcomes, key=_get_fit_error, reverse=True)[:count]
    elif show == "excluded":
        outcomes = _select_evenly([outcome for outcome in outcomes if outcome.reason], count)
    if not outcomes:
        raise LgdataError(
            t"None of the {len(samples):,} samples searched matches {Argument('show', show)}."
        )
    return outcomes


def _select_evenly[T](items: list[T], count: int) -> list[T]:
    """Return at most `count` evenly spaced `items`."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def _get_fit_error(outcome: Outcome) -> float:
    """Return the reprojection error of `outcome` or, without a pose, 1 - its detection score."""
    face = outcome.face
    if face is None:
        return 0.0
    return face.reprojection_error if face.reprojection_error >= 0 else 1 - face.detection_score
