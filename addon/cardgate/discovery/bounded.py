"""A cache that is bounded both in entries and in bytes."""

from collections import OrderedDict
from collections.abc import Callable


class Bounded[K, V]:
    """Drops what was stored longest ago. Whatever is in use gets renewed, so reads cost nothing."""

    def __init__(
        self, entries: int, size: int, on_drop: Callable[[K, V], None] | None = None
    ) -> None:
        self._max_entries, self._max_size, self._on_drop = entries, size, on_drop
        self._values: dict[K, V] = {}
        self._sizes: OrderedDict[K, int] = OrderedDict()
        self._size = 0
        self.get = self._values.get

    def __len__(self) -> int:
        return len(self._values)

    def put(self, key: K, value: V, size: int) -> None:
        if self._values.get(key) is not value:
            self.drop(key)
        self._size += size - self._sizes.pop(key, 0)
        self._values[key], self._sizes[key] = value, size
        while len(self._values) > self._max_entries or self._size > self._max_size:
            self.drop(next(iter(self._sizes)))

    def drop(self, key: K) -> None:
        if key in self._values:
            self._size -= self._sizes.pop(key)
            value = self._values.pop(key)
            if self._on_drop:
                self._on_drop(key, value)
