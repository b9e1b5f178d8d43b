"""Reuse of a network's outputs for an ROI, when several recipes process the same images."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from lgdata.detect.roi import Roi

type RoiOutputs = tuple[np.ndarray, ...]

# An entry holds its ROI, so that no other image can get the `id` that is in its key.
_active_cache = ContextVar[dict[Hashable, tuple[Roi, RoiOutputs]] | None]("cache", default=None)


@contextmanager
def cache_inferences() -> Iterator[None]:
    """Make `infer_with_cache` keep its results, and their images, until the block ends."""
    with _active_cache.set({}):
        yield


def infer_with_cache(
    infer: Callable[[Sequence[Roi]], list[RoiOutputs]], network_key: Hashable, rois: Sequence[Roi]
) -> list[RoiOutputs]:
    """Return `infer(rois)`. Inside `cache_inferences`, `network_key` runs only on new ROIs."""
    cache = _active_cache.get()
    if cache is None:
        return infer(rois)
    keys = [(network_key, *(vars(roi) | {"image_rgb": id(roi.image_rgb)}).values()) for roi in rois]
    new_rois = {key: roi for key, roi in zip(keys, rois, strict=True) if key not in cache}
    new_outputs = infer(list(new_rois.values()))
    for (key, roi), outputs in zip(new_rois.items(), new_outputs, strict=True):
        cache[key] = (roi, outputs)
    return [cache[key][1] for key in keys]
