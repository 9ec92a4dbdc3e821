"""Reading one mapping of a policy, value by value."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cardgate.policy.document import Value
from cardgate.policy.mistakes import Place, Remarks, quoted


def named_path(value: Value) -> Path:
    """A path in a policy is relative to the file that holds it."""
    try:
        return value.place.file.parent / Path(value.content).expanduser()
    except RuntimeError:
        raise ValueError(f"{quoted(value.content)} names an unknown home folder") from None


class Section:
    """Reads the values of one mapping. A mistake is reported and its value left out."""

    def __init__(self, mapping: Value, remarks: Remarks) -> None:
        self.place, self.values, self._remarks = mapping.place, mapping.fields(), remarks
        self.written: Mapping[str, Value] = mapping.content

    def get(self, key: str, default: Any = None) -> Any:
        return self.values[key].content if key in self.values else default

    def one[T](self, key: str, read: Callable[[Any], T]) -> T | None:
        found = self._read(key, [self.values[key]] if key in self.values else [], read)
        return found[0][0] if found else None

    def file[T](self, key: str, read: Callable[[Path], T]) -> T | None:
        return self.one(key, lambda _: read(named_path(self.values[key])))

    def placed[T](self, key: str, read: Callable[[Any], T]) -> list[tuple[T, Place]]:
        return self._read(key, list(self.values.get(key, ())), read)

    def each[T](self, key: str, read: Callable[[Any], T]) -> list[T]:
        return [item for item, _ in self.placed(key, read)]

    def sections(self, key: str) -> list["Section"]:
        return [Section(item, self._remarks) for item in self.values.get(key, ())]

    def _read[T](
        self, key: str, values: list[Value], read: Callable[[Any], T]
    ) -> list[tuple[T, Place]]:
        found = []
        for value in values:
            try:
                found.append((read(value.content), value.place))
            except ValueError as error:
                cause = str(error) if str(error).endswith((".", "?")) else f"{error}."
                self._remarks.mistake(value.place, f"{key}: {cause}")
        return found
