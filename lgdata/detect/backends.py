"""Finding a detector: a built-in backend, an entry point, or a user's own object."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Protocol

from lgdata.detect.custom import Detector
from lgdata.detect.custom_backend import check_custom_recipe
from lgdata.detect.interface import Backend
from lgdata.detect.mediapipe_library import check_mediapipe_version
from lgdata.detect.model_files import fetch_models, find_eye_network_path
from lgdata.errors import Argument, LgdataError
from lgdata.identity.plugins import Registry
from lgdata.recipes import PAPER, DetectorRecord, Recipe

type DetectorArgument = str | Detector | type[Detector]


class BackendProvider(Protocol):
    """A detector's identity, and the means to open it in any process."""

    @property
    def record(self) -> DetectorRecord | None:
        """None for MediaPipe Face Mesh."""

    @property
    def checksum(self) -> str | None:
        """Of all that determines a custom detector's landmarks."""

    def open_backend(self, recipe: Recipe) -> Backend: ...


@dataclass(frozen=True)
class BuiltinProvider:
    """MediaPipe Face Mesh, run by the library `name`."""

    name: str
    record: None = None
    checksum: None = None

    def open_backend(self, recipe: Recipe) -> Backend:
        return open_detector(self.name, recipe)


OPENVINO = BuiltinProvider("openvino")
MEDIAPIPE = BuiltinProvider("mediapipe")
DETECTORS = Registry(
    "lgdata.detectors",
    "detector",
    {"openvino": f"{__name__}:OPENVINO", "mediapipe": f"{__name__}:MEDIAPIPE"},
)


def find_provider(detector: DetectorArgument) -> BackendProvider:
    """Return the provider of `detector`: a registered name, an object or a class."""
    found = DETECTORS.resolve_object(detector)
    if isinstance(found, BuiltinProvider):
        return found
    from lgdata.detect.custom_provider import create_custom_provider

    return create_custom_provider(found, detector if isinstance(detector, str) else "")


def bind_recipe(recipe: Recipe, provider: BackendProvider) -> Recipe:
    """Return `recipe` with the detector of `provider`, if that detector supports it."""
    recipe = replace(recipe, detector=provider.record)
    if recipe.detector:
        check_custom_recipe(recipe)
    return recipe


def prepare_backend(provider: BackendProvider, recipe: Recipe) -> None:
    """Download and check what `provider` needs for `recipe`, before any worker opens it."""
    if provider is MEDIAPIPE:
        if recipe != PAPER:
            raise LgdataError(
                t"The mediapipe backend supports the paper recipe only. "
                t"For the recipe {recipe}, pass {Argument('backend', 'openvino')}."
            )
        check_mediapipe_version()
    if provider is OPENVINO:
        fetch_models()
    if recipe.eyes:
        find_eye_network_path(recipe.eyes)


@cache
def open_detector(backend: str, recipe: Recipe) -> Backend:
    """Return the built-in `backend` for `recipe`, which is created once per process."""
    if backend == "mediapipe":
        from lgdata.detect.mediapipe_backend import MediaPipeDetector

        return MediaPipeDetector(recipe)
    from lgdata.detect.openvino_backend.detector import OpenVinoDetector

    return OpenVinoDetector(recipe)
