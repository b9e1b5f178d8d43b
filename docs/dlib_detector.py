"""dlib's 68-point shape predictor as an lgdata detector."""

from functools import cached_property

import dlib
import numpy as np

import lgdata

# The mesh index of each dlib point. "Left" is the image's left.
DLIB_TO_MESH = [
    *[None] * 17,  # The jaw line follows the silhouette, so its points are not fixed on the face.
    *(70, 63, 105, 66, 107),  # Left eyebrow
    *(336, 296, 334, 293, 300),  # Right eyebrow
    *(168, 197, 5, 4),  # Nose bridge and tip
    *(75, 97, 2, 326, 305),  # Nose base
    *(33, 160, 158, 133, 153, 144),  # Left eye
    *(362, 385, 387, 263, 373, 380),  # Right eye
    *(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181),  # Outer lips
    *(78, 82, 13, 312, 308, 317, 14, 86),  # Inner lips
]
# The paper's eyelid centers and anchors, each midway between two dlib points.
MIDPOINTS = {159: (37, 38), 145: (40, 41), 386: (43, 44), 374: (46, 47), 1: (30, 33), 9: (21, 22)}


class Dlib68(lgdata.Detector):
    name = "dlib68"
    version = "1"
    indices = (*DLIB_TO_MESH, *MIDPOINTS)

    def __init__(self, weights):
        self.weight_files = [weights]

    @cached_property
    def models(self):
        return dlib.get_frontal_face_detector(), dlib.shape_predictor(str(self.weight_files[0]))

    def detect(self, image):
        find_boxes, fit_shape = self.models
        boxes, scores, _ = find_boxes.run(image)
        for box, score in zip(boxes, scores, strict=True):
            points = np.array([(point.x, point.y) for point in fit_shape(image, box).parts()])
            midpoints = points[list(MIDPOINTS.values())].mean(axis=1)
            yield np.vstack([points, midpoints]), score
