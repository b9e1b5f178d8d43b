"""A build's recipes as the configs of one dataset, beside the configs that it already has.

All configs of a dataset have the same settings, apart from the recipe, and the same samples.
"""

from collections.abc import Sequence
from dataclasses import replace

from lgdata.building.assemble import DatasetContents
from lgdata.building.output_dataset import Config, OutputDataset
from lgdata.building.plan import BuildPlan
from lgdata.dataset.config_names import check_config_names, is_valid_config_name
from lgdata.dataset.manifest import BuildSettings, Manifest
from lgdata.dataset.overwrite_checks import find_config_conflict, find_settings_conflict
from lgdata.dataset.stored_config import StoredConfig
from lgdata.errors import Argument, LgdataError, Message
from lgdata.reasons import UNREADABLE_IMAGE_REASONS
from lgdata.recipes import Recipe, resolve_recipe


def resolve_recipes(
    recipe: str | Recipe | Sequence[str | Recipe], eyes: str | None
) -> list[Recipe]:
    """Return the recipes that `recipe` lists, with `eyes` in each that has an eye network."""
    if isinstance(recipe, str):
        recipe = [name.strip() for name in recipe.split(",")]
    recipes = [recipe] if isinstance(recipe, Recipe) else list(map(resolve_recipe, recipe))
    if not recipes:
        raise LgdataError(t"{Argument('recipe')} must name at least one recipe.")
    check_config_names([item.name for item in recipes])
    if not eyes:
        return recipes
    if not any(item.eyes for item in recipes):
        raise LgdataError(t"{Argument('eyes')} needs {Argument('recipe', 'refined')}.")
    return [replace(item, eyes=eyes) if item.eyes else item for item in recipes]


def find_settings_difference(record: Manifest, settings: BuildSettings) -> Message | None:
    """Return a phrase, to follow "a dataset", if `settings` are not exactly those of `record`."""
    conflict = find_settings_conflict(record, settings, None)
    if conflict:
        return conflict
    stored = record.settings
    if settings.mesh != stored.mesh:
        return t"without {Argument('mesh', True)}, and this has it"
    if settings.padding != stored.padding:
        return f"with padding {stored.padding}, and this has {settings.padding}"
    for name, dtype in settings.kept_columns.items():
        if name not in stored.kept_columns:
            return f"without the column {name!r}, which this has"
        if dtype != stored.kept_columns[name]:
            return (
                t"whose column {name!r} is {stored.kept_columns[name]}, and here it is {dtype} "
                t"({Argument('keep_columns')} takes NAME:TYPE)"
            )
    if stored.path_options is not None:
        for name, option in (settings.path_options or {}).items():
            if name not in stored.path_options:
                return t"without {Argument(name)}, and this has it"
            if option.sha256 != stored.path_options[name].sha256:
                return t"whose {Argument(name)} had different contents"
    return None


def check_configs(
    output: OutputDataset, old: Manifest, configs: Sequence[BuildSettings], sample_count: int | None
) -> None:
    """Fail before any extraction if building `configs` conflicts with the dataset `old`.

    `sample_count` is the number of samples that the build has, or None if that is not yet known.
    """
    settings_by_name = {settings.recipe.name: settings for settings in configs}
    if not output.overwrite:
        for record in old.list_configs():
            if record.config_name in settings_by_name:
                settings = settings_by_name[record.config_name]
                output.raise_on_conflict(find_settings_conflict(record, settings, sample_count))
        if old.config_name in settings_by_name and old.config_name != configs[0].recipe.name:
            output.raise_on_conflict(find_config_conflict(old, list(settings_by_name)))
    if _may_drop_configs(output, old, configs):
        return
    for stored in _list_other_configs(output, old, configs):
        _check_other_config(stored, old, configs, sample_count)


def arrange_configs(
    output: OutputDataset,
    plan: BuildPlan,
    contents: Sequence[DatasetContents],
    old: Manifest | None,
) -> list[Config]:
    """Return `contents` and the other configs of the dataset `old`, with the default one first."""
    if old is None:
        return list(contents)
    configs = [item.settings for item in contents]
    new_configs: dict[str, Config] = {item.settings.recipe.name: item for item in contents}
    kept_configs: dict[str, Config] = {}
    for stored in _list_other_configs(output, old, configs):
        name = stored.manifest.config_name
        try:
            _check_other_config(stored, old, configs, contents[0].sample_count)
            difference = _find_sample_difference(stored, contents[0], plan)
            _raise_on_difference(difference, stored, old, configs)
            kept_configs[name] = stored
        except LgdataError:
            if not _may_drop_configs(output, old, configs):
                raise
    stored_names = [record.config_name for record in old.list_configs()]
    rebuilds_one_config = len(configs) == 1 and configs[0].recipe.name in stored_names
    all_configs = new_configs | kept_configs
    if output.overwrite and not rebuilds_one_config:
        # A former default config may have a name that is not valid for any other.
        names = [*new_configs, *filter(is_valid_config_name, kept_configs)]
    else:
        names = [name for name in (*stored_names, *new_configs) if name in all_configs]
    return [all_configs[name] for name in dict.fromkeys(names)]


def _list_other_configs(
    output: OutputDataset, old: Manifest, configs: Sequence[BuildSettings]
) -> list[StoredConfig]:
    """Return the configs of `old` that are not among the `configs` of this build."""
    names = {settings.recipe.name for settings in configs}
    records = [record for record in old.list_configs() if record.config_name not in names]
    return [StoredConfig(output.path, record) for record in records]


def _rebuilds_config(old: Manifest, configs: Sequence[BuildSettings]) -> bool:
    """Return True if `configs` have the source of `old`, and the name of one of its configs."""
    names = {settings.recipe.name for settings in configs}
    has_common_name = any(record.config_name in names for record in old.list_configs())
    return has_common_name and old.settings.source == configs[0].source


def _may_drop_configs(
    output: OutputDataset, old: Manifest, configs: Sequence[BuildSettings]
) -> bool:
    """Return True if building `configs` replaces the dataset `old`, instead of some of it."""
    return output.overwrite and not _rebuilds_config(old, configs)


def _check_other_config(
    stored: StoredConfig, old: Manifest, configs: Sequence[BuildSettings], sample_count: int | None
) -> None:
    """Raise `LgdataError` unless `stored` is valid, and matches `configs` and `sample_count`."""
    record = stored.manifest
    recipe = replace(record.settings.recipe, detector=configs[0].recipe.detector)
    settings = replace(configs[0], recipe=recipe)
    difference = find_settings_difference(record, settings)
    is_file = recipe.detector is not None and recipe.detector.is_file
    if is_file and record.settings.detector_checksum != settings.detector_checksum:
        difference = difference or t"whose {Argument('landmarks')} had different contents"
    stored_count = record.retention.overall.sample_count
    if difference is None and sample_count not in (None, stored_count):
        difference = f"of {stored_count:,} samples, and this has {sample_count:,}"
    _raise_on_difference(difference, stored, old, configs)
    stored.verify_checksums()


def _find_sample_difference(
    stored: StoredConfig, contents: DatasetContents, plan: BuildPlan
) -> str | None:
    """Return a phrase, to follow "a dataset", if `stored` and `contents` differ in a sample."""
    import polars as pl

    from lgdata.building import row_index

    kept_columns = contents.settings.kept_columns
    rows = row_index.join_indices(
        row_index.build_row_index(stored.iter_tables, kept_columns),
        row_index.build_row_index(contents.iter_tables, kept_columns),
    )
    is_unreadable, is_unreadable_now = (
        pl.col(name).is_in([reason.value for reason in UNREADABLE_IMAGE_REASONS]).fill_null(False)
        for name in ("reason", "reason_new")
    )
    conditions = {
        "are not in both": pl.col("row").is_null() | pl.col("row_new").is_null(),
        "have a different subject": row_index.HAS_DIFFERENT_SUBJECT,
        "are in a different split": pl.col("split") != pl.col("split_new"),
        "have a different kept value": pl.col("kept_digest") != pl.col("kept_digest_new"),
        "have a different image": row_index.HAS_DIFFERENT_IMAGE
        | (is_unreadable != is_unreadable_now),
    }
    # The angles of a target label depend on the face's position, and so on the recipe.
    if next(plan.iter_samples()).gaze is not None:
        conditions["have a different label"] = row_index.HAS_DIFFERENT_GAZE
    for description, condition in conditions.items():
        ids = rows.filter(condition)["id"]
        if len(ids):
            return f"that differs from this: {len(ids):,} samples {description}, such as {ids[0]}"
    return None


def _raise_on_difference(
    difference: Message | None,
    stored: StoredConfig,
    old: Manifest,
    configs: Sequence[BuildSettings],
) -> None:
    """Raise `LgdataError` unless the `difference` between `stored` and `configs` is None."""
    if difference is None:
        return
    names = [record.config_name for record in old.list_configs()]
    names += [settings.recipe.name for settings in configs]
    all_recipes = Argument("recipe", ",".join(dict.fromkeys(names)))
    remedy: Message = t"Pass a different {Argument('out')}"
    if not _rebuilds_config(old, configs):
        remedy = t"{remedy}, or {Argument('overwrite', True)} to replace the dataset"
    raise LgdataError(
        t"{stored.directory} already contains a dataset {difference}. Its config with recipe "
        t"{stored.manifest.config_name} would not match the others. {remedy}, or rebuild all "
        t"configs with {all_recipes}."
    )
