"""`lgdata samples`: the id and the image of each sample, for a tool that writes landmarks."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

from lgdata.building.plan import BuildPlan, plan_build
from lgdata.building.registry import SourceArgument, get_source_name, merge_options
from lgdata.errors import Argument, CorruptImageError, LgdataError, MissingImageError
from lgdata.identity import compute_cache_key
from lgdata.io.csv_writer import write_csv
from lgdata.io.images import write_image
from lgdata.io.outputs import reserve_outputs, resolve_output_path
from lgdata.storage.path import MountedPath

log = logging.getLogger(__name__)


def samples(
    source: SourceArgument,
    root: Path | str | None = None,
    *,
    out: Path | str,
    images: Path | str | None = None,
    limit: int | None = None,
    overwrite: bool = False,
    subject_column: str | None = None,
    independent: bool = False,
    camera_file: Path | str | None = None,
    options: Mapping[str, object] | None = None,
) -> Path:
    """Write the `id` and the `image` path of each sample to a CSV file, and return its path.

    Args:
        source: As for `build`.
        root: As for `build`.
        out: A CSV file.
        images: A new or empty directory for each image as a PNG file. It is required for the
            images of an archive, a URL, a video, an HDF5 file or `synthetic`.
        limit: As for `build`, which selects the same samples.
        overwrite: Replace `out` even if the same call did not write it.
        subject_column: As for `build`.
        independent: As for `build`.
        camera_file: As for `build`.
        options: As for `build`.
    """
    options = merge_options(
        options, subject_column=subject_column, independent=independent, camera_file=camera_file
    )
    plan = plan_build(source, root, limit, options)
    output_path = resolve_output_path(
        out, suffixes=(".csv",), inputs=[plan.loader.root / "labels.csv"]
    )
    image_directory = Path(images).expanduser().resolve() if images else None
    if image_directory and image_directory.exists() and any(image_directory.iterdir()):
        raise LgdataError(t"{Argument('images')} must be empty, and {image_directory} is not.")
    cache_key = compute_cache_key(get_source_name(source), plan.loader.root, limit)
    with reserve_outputs([output_path], cache_key, overwrite=overwrite):
        write_csv(output_path, ["id", "image"], _iter_rows(plan, image_directory))
    return Path(out).expanduser()


def _iter_rows(plan: BuildPlan, image_directory: Path | None) -> Iterator[tuple[str, str]]:
    """Yield each sample's id and image path. With `image_directory`, write the image there."""
    if image_directory:
        image_directory.mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(plan.iter_samples()):
        path = sample.picture_file
        if image_directory:
            path = image_directory / f"{index:08}.png"
            try:
                image = sample.open(plan.loader.as_stored).load_full_resolution()
            except (MissingImageError, CorruptImageError) as error:
                log.warning("%s", error)
                continue
            write_image(path, image.image_rgb)
        elif path is None or isinstance(path, MountedPath):
            raise LgdataError(
                t"The image of {sample.id!r} is not a local file. Pass {Argument('images')} with "
                t"a directory to write the images to."
            )
        yield sample.id, str(path)
