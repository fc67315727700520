"""A cache of bounded size."""

import itertools
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

__all__ = ["Recent"]

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """It drops the entry that has gone unused for longest. A look-up compares its key once."""

    def __init__(self, size: int, on_drop: Callable[[Value], None] = lambda _: None) -> None:
        self.size, self.on_drop = size, on_drop
        self.entries: dict[Hashable, list] = {}  # the value, and when it was last used
        self.clock, self.lock = itertools.count(), threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        if (entry := self.entries.get(key)) is None:
            return None
        entry[1] = next(self.clock)
        return entry[0]

    def put(self, key: Hashable, value: Value) -> Value:
        with self.lock:
            if key not in self.entries and len(self.entries) >= self.size:
                key_of_oldest = min(self.entries.items(), key=lambda item: item[1][1])[0]
                self.on_drop(self.entries.pop(key_of_oldest)[0])
            if (replaced := self.entries.get(key)) is not None:
                self.on_drop(replaced[0])
            self.entries[key] = [value, next(self.clock)]
        return value
