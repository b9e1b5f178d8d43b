"""Per-subject calibration of predicted gaze, from a few labeled samples."""

from dataclasses import dataclass

import numpy as np

from lgdata.geometry.directions import angles_to_vectors, normalize_vectors, vectors_to_angles

# Priors keep a fit to one or two samples near the identity. Each row is one axis, pitch or yaw,
# with the standard deviations of its offset in radians and of its gain.
_PRIOR_STD = np.array([(np.radians(3.5), 0.04), (np.radians(2.5), 0.04)])
_PRIOR_NOISE_STD_RAD = np.radians(5.0)
_PRIOR_NOISE_SAMPLE_COUNT = 2  # The weight of the noise prior, in pseudo-observations.
_MIN_FRONTAL_COSINE = 0.1


@dataclass(frozen=True)
class Calibration:
    """An offset and a gain for pitch and for yaw, in the normalized camera frame."""

    offset: np.ndarray  # (..., 2) radians
    gain: np.ndarray  # (..., 2)

    @classmethod
    def fit(cls, predicted_gaze: np.ndarray, true_gaze: np.ndarray) -> Calibration:
        """Fit `predicted_gaze` to `true_gaze`, by ridge regression toward no correction.

        Both are (..., n, 3). Each index of the leading axes, such as a subject, gets its own fit.
        """
        angles = vectors_to_angles(predicted_gaze)
        residuals = (vectors_to_angles(true_gaze) - angles + np.pi) % (2 * np.pi) - np.pi
        sample_count = residuals.shape[-2]

        # Inconsistent residuals raise the noise estimate, and so the regularization.
        prior_scatter = _PRIOR_NOISE_SAMPLE_COUNT * _PRIOR_NOISE_STD_RAD**2
        scatter = sample_count * residuals.var(axis=-2) + prior_scatter
        noise_variance = scatter / (sample_count - 1 + _PRIOR_NOISE_SAMPLE_COUNT)
        regularization = (noise_variance[..., None] / _PRIOR_STD**2)[..., None] * np.eye(2)

        # Gaze that points away from the camera is noisier.
        frontal_cosines = -normalize_vectors(predicted_gaze)[..., 2]
        sample_weights = np.maximum(frontal_cosines, _MIN_FRONTAL_COSINE) ** 2
        axis_angles = angles.mT  # (..., 2 axes, n)
        design_matrices = np.stack([np.ones_like(axis_angles), axis_angles], axis=-2)
        weighted_design = design_matrices * sample_weights[..., None, None, :]
        normal_matrices = weighted_design @ design_matrices.mT + regularization
        coefficients = np.linalg.solve(normal_matrices, weighted_design @ residuals.mT[..., None])
        return cls(offset=coefficients[..., 0, 0], gain=1 + coefficients[..., 1, 0])

    def __call__(self, predicted_gaze: np.ndarray) -> np.ndarray:
        return angles_to_vectors(vectors_to_angles(predicted_gaze) * self.gain + self.offset)
