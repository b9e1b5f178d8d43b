"""Finding a source's loader class and root directory, and parsing its options."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, get_type_hints

import msgspec

from lgdata.building.source_root import find_source_root, resolve_option_path
from lgdata.errors import Argument, LgdataError
from lgdata.identity.plugins import Registry
from lgdata.source import Loader

LOADERS = Registry("lgdata.loaders", "source", implementation="loader for")

type SourceArgument = str | Loader | type[Loader]


def list_source_names() -> list[str]:
    return LOADERS.list_names()


def get_loader_class(source: SourceArgument) -> type[Loader]:
    """Return the loader class of `source`: a registered name, a loader or its class."""
    found = LOADERS.resolve_object(source)
    loader_class = found if isinstance(found, type) else type(found)
    if not (issubclass(loader_class, Loader) and hasattr(loader_class, "info")):
        raise LgdataError(
            "A source should be a name, or a subclass of lgdata.source.Loader with `info`, or an "
            f"instance of one. Found {loader_class.__name__}."
        )
    return loader_class


def get_source_name(source: SourceArgument) -> str:
    return source if isinstance(source, str) else get_loader_class(source).info.name


def open_loader(
    source: SourceArgument, root: Path | str | None, options: Mapping[str, object]
) -> Loader:
    """Create the loader of `source` for the data in the directory, archive or URL `root`.

    A value of None in `options` leaves that option unset. A loader instance supplies the defaults
    of `root` and `options`.
    """
    loader_class = get_loader_class(source)
    options = {
        name.replace("-", "_"): value for name, value in options.items() if value is not None
    }
    # Invalid options are reported before an archive is indexed.
    converted_options = _convert_options(loader_class, options, Path())
    create_loader: Callable[..., Loader] = loader_class
    if isinstance(source, Loader):
        defaults = {
            field.name: getattr(source, field.name) for field in fields(source) if field.init
        }
        default_root = defaults.pop("root")
        create_loader = partial(loader_class, **defaults)
        root = root or (default_root if loader_class.marker else None)
    if loader_class.marker is None:
        if root is not None:
            raise LgdataError(
                t"The source {source!r} is rendered on demand and takes no {Argument('root')}."
            )
        return create_loader(Path(), **converted_options)
    source_root = find_source_root(loader_class, root)
    return create_loader(source_root, **_convert_options(loader_class, options, source_root))


def merge_options(options: Mapping[str, object] | None, **keywords: object) -> dict[str, object]:
    """Combine `options` with the `keywords` that are aliases of options, unless None or False."""
    keyword_options = {
        name: value for name, value in keywords.items() if value is not None and value is not False
    }
    return keyword_options | dict(options or {})


def _convert_options(
    loader_class: type[Loader], options: Mapping[str, object], source_root: Path
) -> dict[str, Any]:
    """Convert `options`, which are strings on the command line, to the loader's field types."""

    def decode_path(_field_type: type, value: Any) -> Path:
        return resolve_option_path(value, source_root)

    field_types = get_type_hints(loader_class)
    option_names = [field.name for field in fields(loader_class) if field.name != "root"]
    converted_options = {}
    for name, value in options.items():
        if name not in option_names:
            hint = f"It takes: {', '.join(option_names)}." if option_names else "It takes none."
            raise LgdataError(
                f"The source {loader_class.info.name!r} has no option {name!r}. {hint}"
            )
        try:
            converted_options[name] = msgspec.convert(
                value, field_types[name], strict=False, dec_hook=decode_path
            )
        except msgspec.ValidationError as error:
            raise LgdataError(f"The option {name} cannot be {value!r}: {error}.") from error
    return converted_options
