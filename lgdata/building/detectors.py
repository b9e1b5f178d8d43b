"""The detector of a build or a preview, from the arguments that select it."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lgdata.building.plan import BuildPlan
from lgdata.detect.backends import DETECTORS, BackendProvider, DetectorArgument, find_provider
from lgdata.errors import Argument, LgdataError


def resolve_provider(
    detector: DetectorArgument | None,
    landmarks: Path | str | None,
    work_directory: Path,
    backend: str = "openvino",
) -> BackendProvider:
    """Return the provider that the arguments of `build` select."""
    if backend not in DETECTORS.builtins:
        choices = ", ".join(DETECTORS.builtins)
        raise LgdataError(f"There is no backend {backend!r}. Choose from: {choices}.")
    if backend != "openvino" and (detector is not None or landmarks):
        raise LgdataError(
            t"{Argument('backend', backend)} cannot be combined with {Argument('detector')} or "
            t"{Argument('landmarks')}."
        )
    if landmarks is None:
        return find_provider(backend if detector is None else detector)
    if not isinstance(detector, str | None):
        raise LgdataError(
            t"With {Argument('landmarks')}, {Argument('detector')} must be the name of the tool "
            t"that wrote the file."
        )
    from lgdata.detect.landmarks_file import LandmarksFile  # It imports Polars.

    return LandmarksFile.from_path(Path(landmarks).expanduser(), detector, work_directory)


@contextmanager
def index_landmarks(
    provider: BackendProvider,
    plan: BuildPlan,
    plan_whole_source: Callable[[], BuildPlan],
    is_shared: bool = False,
) -> Iterator[None]:
    """Validate and index the file of `provider`, if it has one, for the duration of the context.

    Args:
        provider: The result of `resolve_provider`.
        plan: The samples to extract.
        plan_whole_source: Called if `plan` has a limit, to find the ids that the source lacks.
        is_shared: Keep the index, because other processes may be reading it.
    """
    if not (provider.record and provider.record.is_file):
        yield
        return
    from lgdata.detect.landmarks_file import LandmarksFile

    assert isinstance(provider, LandmarksFile)
    if plan.sample_count < plan.available_count:
        plan = plan_whole_source()
    # An unknown id may belong to an unreadable file, which is the error to report.
    # A rendered source has no fixed set of ids.
    has_all_ids = plan.loader.marker is not None and not plan.file_errors
    source_ids = (sample.id for sample in plan.iter_samples()) if has_all_ids else None
    try:
        provider.write_index(source_ids)
        yield
    finally:
        if not is_shared:
            shutil.rmtree(provider.index_directory, ignore_errors=True)
