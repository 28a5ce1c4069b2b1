"""A thread-safe cache for large values."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from threading import Lock


class SizeBoundedCache[Value]:
    """An LRU cache in which the sum of `get_size(value)` is at most `capacity`."""

    def __init__(self, capacity: int, get_size: Callable[[Value], int]) -> None:
        self._capacity = capacity
        self._get_size = get_size
        self._entries: OrderedDict[Hashable, Value] = OrderedDict()
        self._size = 0
        self._lock = Lock()

    def get_or_compute(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Return the value for `key`, calling `compute` on a miss.

        `compute` runs outside the lock, so two threads may both call it and neither blocks.
        """
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key]
        value = compute()
        with self._lock:
            if key not in self._entries:
                self._entries[key] = value
                self._size += self._get_size(value)
            while self._size > self._capacity:
                self._size -= self._get_size(self._entries.popitem(last=False)[1])
        return value
