"""The command that a dataset card gives to rebuild every config."""

import shlex
from dataclasses import replace

from lgdata.dataset.manifest import ORIGIN_BUILT, BuildSettings, Manifest
from lgdata.io.text import sanitize_text
from lgdata.recipes import EYE_NETWORK_ID, RECIPES, Recipe

_OPTIONS_WITH_FLAGS = ("name", "license", "seed")  # The others are passed with --option.
#: The TYPE in `--keep-columns NAME:TYPE`, by Arrow type alias.
_COLUMN_TYPE_NAMES = {"bool": "boolean", "int64": "integer", "float64": "float", "string": "text"}


def format_rebuild_command(manifest: Manifest) -> str:
    """Return the command that builds all configs of `manifest`, which differ only in recipe."""
    settings = manifest.settings
    if settings.origin != ORIGIN_BUILT:
        return f"lgdata import {settings.source} *.csv"
    configs = manifest.list_configs()
    recipe_names = ",".join(config.config_name for config in configs)
    arguments = ["lgdata", "build", settings.source, "--recipe", recipe_names]
    arguments += _list_shared_arguments(settings)
    eye_network_ids = {config.settings.recipe.eyes for config in configs} - {EYE_NETWORK_ID}
    for eye_network_id in sorted(filter(None, eye_network_ids)):
        arguments += ["--eyes", eye_network_id]
    if any(map(_has_unreadable_files, configs)):
        arguments.append("--allow-partial")
    if any(config.warnings for config in configs):
        arguments.append("--trust-labels")
    return shlex.join(map(sanitize_text, arguments))


def is_custom_recipe(recipe: Recipe) -> bool:
    """Return True if `--recipe` and `--eyes` cannot select `recipe`."""
    built_in = RECIPES.get(recipe.name)
    if built_in is None or bool(recipe.eyes) != bool(built_in.eyes):
        return True
    return str(replace(recipe, eyes=built_in.eyes, detector=None)) != str(built_in)


def _list_shared_arguments(settings: BuildSettings) -> list[str]:
    """Return the arguments for `settings` that apply to every recipe."""
    arguments = []
    detector = settings.recipe.detector
    if detector and detector.is_file:
        arguments += ["--landmarks", "FILE"]
    if detector and not (detector.is_file and detector.key == settings.detector_checksum):
        arguments += ["--detector", detector.name]
    for name, value in (("backend", settings.backend), ("limit", settings.limit)):
        if value is not None:
            arguments += [f"--{name}", str(value)]
    for name, option_value in settings.options.items():
        if name in _OPTIONS_WITH_FLAGS:
            arguments += [f"--{name}", str(option_value)]
        else:
            arguments += ["--option", f"{name}={option_value}"]
    for name, path_option in (settings.path_options or {}).items():
        path = path_option.file_name or "DIRECTORY"
        if name == "camera_file":
            arguments += ["--camera-file", path]
        else:
            arguments += ["--option", f"{name}={path}"]
    if settings.kept_columns:
        # The original command may have overridden an inferred type.
        columns = [
            f"{name}:{_COLUMN_TYPE_NAMES.get(alias, alias)}"
            for name, alias in settings.kept_columns.items()
        ]
        arguments += ["--keep-columns", ",".join(columns)]
    return [*arguments, "--mesh"] if settings.mesh else arguments


def _has_unreadable_files(config: Manifest) -> bool:
    has_unreadable_images = config.partial and config.retention.overall.unreadable_image_count
    return bool(config.unreadable or has_unreadable_images)
