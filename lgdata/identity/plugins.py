"""Finding a loader, a detector or a model by name: a built-in one, or an entry point."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from lgdata.errors import LgdataError


@dataclass(frozen=True)
class Registry:
    """The implementations of one extension point.

    Attributes:
        group: The entry point group.
        kind: What messages call a name, such as "source".
        builtins: "module:attribute" by name. An entry point cannot replace these.
        implementation: What messages call the object that is imported, if not `kind`.
    """

    group: str
    kind: str
    builtins: Mapping[str, str] = field(default_factory=dict)
    implementation: str = ""

    def list_names(self) -> list[str]:
        """Return the built-in names, and then those of the installed entry points."""
        return list(dict.fromkeys([*self.builtins, *sorted(entry_points(group=self.group).names)]))

    def resolve_object(self, value: object) -> Any:
        """Import the object that is registered as `value`, or return a `value` that is no name."""
        if not isinstance(value, str):
            return value
        if value in self.builtins:
            return EntryPoint(value, self.builtins[value], self.group).load()
        installed = entry_points(group=self.group)
        if value not in installed.names:
            names = ", ".join(self.list_names())
            raise LgdataError(f"There is no {self.kind} {value!r}. Choose from: {names}.")
        try:
            return installed[value].load()
        except (ImportError, AttributeError) as error:
            label = self.implementation or self.kind
            raise LgdataError(f"The {label} {value!r} cannot be imported: {error}") from error
