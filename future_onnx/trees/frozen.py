"""A dataclass of arrays that cannot be written to, so that what is worked out from them can be shared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

Value = TypeVar("Value")


class _Known(NamedTuple):
    sources: dict[str, Any]  # the fields that it was worked out from, by name
    value: Any


@dataclass(frozen=True, eq=False)
class Frozen:
    """`dataclasses.replace` keeps each `derived` value whose sources it leaves alone."""

    _known: dict[str, _Known] = field(default_factory=dict, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        own = vars(self)
        own.update({name: read_only(value) for name, value in own.items()})
        own["_known"] = {
            name: known
            for name, known in self._known.copy().items()  # Another thread may be adding to it.
            if all(own[source] is value for source, value in known.sources.items())
        }

    def release(self) -> None:
        """Free the derived values. Each is worked out again if needed."""
        self._known.clear()


class _Derived(Generic[Value]):
    def __init__(self, work_out: Callable[[Any], Value], sources: tuple[str, ...]) -> None:
        self._work_out, self._sources, self.__doc__ = work_out, sources, work_out.__doc__

    def __get__(self, owner: Frozen, _: type | None = None) -> Value:
        name = self._work_out.__name__
        if (known := owner._known.get(name)) is None:
            sources = {source: getattr(owner, source) for source in self._sources}
            known = owner._known[name] = _Known(sources, read_only(self._work_out(owner)))
        value: Value = known.value
        return value


def derived(*sources: str) -> Callable[[Callable[[Any], Value]], _Derived[Value]]:
    """Make a property that depends on these fields alone, and is worked out once."""
    return lambda work_out: _Derived(work_out, sources)


def read_only(value: Value) -> Value:
    """Return an array as a view that refuses writes, and anything else as it is."""
    if not (isinstance(value, np.ndarray) and value.flags.writeable):
        return value
    view = value.view()
    view.flags.writeable = False
    return view
