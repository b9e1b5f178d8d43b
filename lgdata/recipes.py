"""Recipes: the settings that turn an image into a row."""

from dataclasses import dataclass, replace

from lgdata.errors import LgdataError


@dataclass(frozen=True)
class Thresholds:
    """The limits that decide whether a face is kept, and which steps it gets.

    A stored recipe that lacks a field gets its default, so a default must never change.
    """

    #: From this detection score to the recipe's `min_score`, a face is `low_confidence`.
    min_candidate_score: float = 0.5
    #: The landmark network's probability that its ROI contains a face.
    min_presence_probability: float = 0.5
    #: From the labeled eyes to the detected ones. Two touching heads are one width apart.
    max_hint_distance_face_widths: float = 0.55
    #: Without a hint, the largest face gets the label if it is this many times the second largest.
    min_dominant_size_ratio: float = 1.5
    #: Gray levels of a face's highlights: below the first, they are scaled to the second.
    dark_highlight_level: int = 100
    brightened_highlight_level: int = 200
    #: Expected counts of visible eyes. Below the first, a face is also fitted rotated by 180
    #: degrees, and that fit is kept if it is better and above the second.
    min_upright_eye_count: float = 1.9
    min_rotated_eye_count: float = 1.5
    #: A face that fails more checks is `unreliable`. A real face often fails one.
    max_failed_checks: int = 1
    max_gaze_to_head_deg: float = 90.0
    #: Median deviation of the face's log-chromaticity.
    max_hue_deviation: float = 0.5
    #: An eye needs the second probability if the other eye is not open.
    min_open_probability: float = 0.5
    min_single_open_probability: float = 0.75
    max_occluded_probability: float = 0.5
    max_iris_points_outside_image: int = 1
    #: Patch pixels from an eye to its patch's center, over which a second pass is blended in.
    recentering_range_px: tuple[float, float] = (2.5, 3.5)
    #: Fractions of the skin's brightness. An eye below either is occluded, as by sunglasses.
    #: Only the eye networks of lgdata 0.3 use the second, and the three limits of blur.
    min_eye_brightness_ratio: float = 0.42
    min_eye_contrast_ratio: float = 0.17
    #: An eye within all three is blurred. The last is a fraction of the cheek's brightness.
    max_blurred_detail_ratio: float = 0.012
    min_blurred_brightness_ratio: float = 0.62
    max_blurred_cheek_ratio: float = 0.97


@dataclass(frozen=True)
class DetectorRecord:
    """The identity of a custom detector. It has no local path and no parameter's value."""

    name: str
    key: str  # SHA-256 of its parameters, its weights, and its version or else its code.
    indices: tuple[int, ...]  # The mesh points that it gives, in ascending order.
    version: str = ""
    weights: tuple[tuple[str, str], ...] = ()  # The name and the SHA-256 of each weight file.
    is_file: bool = False  # The landmarks came from a file.

    def __str__(self) -> str:
        return " ".join(filter(None, [self.name, self.version, f"#{self.key[:8]}"]))


@dataclass(frozen=True)
class Recipe:
    """The settings of extraction. Every dataset and run stores the recipe that it was made with.

    Attributes:
        name: The name of the dataset's config.
        min_score: The minimum detection score of a face.
        equalise: Equalize the histogram of the images that their source marks as low-light.
        renormalise: Fit the head pose and normalize even if the images are already normalized.
        mirror: Average the mesh with a second pass over the mirrored face ROI.
        recovery_score: Also try faces that score below `min_score`: down to this score where the
            labels give the face's position, and otherwise to `thresholds.min_candidate_score`.
        max_disagreement: A face whose mirrored pass differs by more, in normalized pixels, fails
            one reliability check.
        max_reprojection_error: A face whose head pose fits worse, in normalized pixels, fails one
            reliability check.
        brighten: Brighten and denoise a dark face before fitting its mesh.
        eyes: The network that predicts the eye landmarks, as a prefix of its file's SHA-256.
        thresholds: The other limits that decide whether a face is kept.
        detector: The custom detector, or None for MediaPipe Face Mesh. `build` sets it.
            `min_score`, `recovery_score` and `brighten` do not apply to a custom detector.
        rotate_prenormalized: Try the fit rotated by 180 degrees even in images that their source
            has normalized, whose faces are upright.
    """

    name: str
    min_score: float = 0.8
    equalise: bool = True
    renormalise: bool = False
    mirror: bool = False
    recovery_score: float | None = None
    max_disagreement: float | None = None
    max_reprojection_error: float | None = None
    brighten: bool = False
    eyes: str | None = None
    thresholds: Thresholds = Thresholds()
    detector: DetectorRecord | None = None
    rotate_prenormalized: bool = True

    def __str__(self) -> str:
        """Return `name`, with each field that differs from the built-in recipe of that name."""
        defaults = _flatten_fields(RECIPES.get(self.name) or replace(self, detector=None))
        values = _flatten_fields(self)
        overrides = [f"{key}={value}" for key, value in values.items() if value != defaults[key]]
        return f"{self.name} ({', '.join(overrides)})" if overrides else self.name


def _flatten_fields(recipe: Recipe) -> dict[str, object]:
    values = vars(recipe) | vars(recipe.thresholds) | {"detector": recipe.detector}
    values.pop("thresholds", None)  # msgspec sets no attribute for a field that was not stored.
    return values


EYE_NETWORK_ID = "2eca0181c17a"  # The default network, which ships with this package.
LEGACY_EYE_NETWORK_ID = "17929a3926d6"  # Also shipped: the default of lgdata 0.3.
PAPER = Recipe("paper")
REFINED = Recipe(
    "refined",
    equalise=False,
    renormalise=True,
    recovery_score=0.3,
    max_reprojection_error=22.0,
    brighten=True,
    eyes=EYE_NETWORK_ID,
    rotate_prenormalized=False,
)
RECIPES = {recipe.name: recipe for recipe in (PAPER, REFINED)}
#: The recipe of a table that does not record one. A run with it cannot predict on images.
UNKNOWN_RECIPE = Recipe("unknown")


def resolve_recipe(recipe: str | Recipe) -> Recipe:
    """Return the built-in recipe named `recipe`, or `recipe` itself if it is a `Recipe`."""
    if isinstance(recipe, Recipe):
        return recipe
    if recipe not in RECIPES:
        raise LgdataError(f"There is no recipe {recipe!r}. Choose from: {', '.join(RECIPES)}.")
    return RECIPES[recipe]
