"""The public interface of a user's own landmark detector."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike


class Detector(ABC):
    """A facial landmark detector, for `detector=` of `build` and `preview`.

    Every process runs its own copy. An attribute that cannot be pickled, such as a native handle,
    is recreated there by calling `__init__` with the same arguments. A `functools.cached_property`
    is never copied, so it suits a model that is slow to load.

    Attributes:
        indices: The MediaPipe mesh index of each point that `detect` returns, or None for a point
            to ignore. At least 6 must be on the face's surface, below 468, and not in one plane.
        name: The name in the manifest and the card. By default that of the entry point or class.
        version: If set, it identifies the detector to datasets and runs in place of its code, so
            that an edit or a library upgrade does not make it another detector.
        weight_files: The files whose contents determine the landmarks.
    """

    indices: Sequence[int | None]
    name: str = ""
    version: str = ""
    weight_files: Sequence[Path | str] = ()
    _constructor_arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        vars(instance)["_constructor_arguments"] = (args, kwargs)  # It may be a frozen dataclass.
        return instance

    @abstractmethod
    def detect(self, image: np.ndarray) -> Iterable[tuple[ArrayLike, float | None]]:
        """Return the points and the score of each face in the (height, width, 3) uint8 RGB `image`.

        The points are (len(indices), 2) x and y in pixels, or (len(indices), 3) with depth in
        pixels. The score may be None. It is stored and has no threshold: omit a doubtful face.
        """
