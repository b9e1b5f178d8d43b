"""Detecting a run that is scored on a dataset of another recipe than it was trained on."""

import logging
from dataclasses import dataclass

from lgdata.baselines.data import LoadedDataset
from lgdata.baselines.runs import Run
from lgdata.dataset.schema import EYE_COLUMNS
from lgdata.recipes import REFINED, UNKNOWN_RECIPE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecipeMismatch:
    training_recipe: str
    dataset_recipe: str

    def __str__(self) -> str:
        return (
            f"The model was trained on the {self.training_recipe} recipe, and this dataset is "
            f"{self.dataset_recipe}."
        )

    def format_label(self) -> str:
        """Return a form that is short enough for a figure."""
        return f"trained on {self.training_recipe}, scored on {self.dataset_recipe}"


def check_recipe(run: Run, dataset: LoadedDataset) -> RecipeMismatch | None:
    """Log and return the mismatch between the recipes of `run` and `dataset`, if they differ."""
    training_recipe = run.task.recipe
    recipe = dataset.provenance.recipe
    if dataset.is_in_memory and (recipe.eyes or recipe == UNKNOWN_RECIPE):
        _warn_of_missing_eye_columns(run, dataset)
    if recipe == UNKNOWN_RECIPE and dataset.has_column("eyeballs") and not training_recipe.eyes:
        recipe = REFINED  # The column proves that an eye network has run, but not which one.
    if training_recipe == recipe or UNKNOWN_RECIPE in (training_recipe, recipe):
        return None
    mismatch = RecipeMismatch(str(training_recipe), str(recipe))
    log.warning("%s", mismatch)
    return mismatch


def _warn_of_missing_eye_columns(run: Run, dataset: LoadedDataset) -> None:
    missing_names = [
        name
        for name in run.features.columns
        if name in EYE_COLUMNS and not dataset.has_column(name)
    ]
    if missing_names:
        log.warning(
            "%s uses %s, which %s lacks, so its error is higher than on the whole refined table.",
            run.task.model,
            " and ".join(missing_names),
            dataset.label,
        )
