"""Loading a file once in a process, however many models hold it."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class Shared(Generic[T]):
    """Loaded objects by a key, such as their file's hash. Each is freed with the last model that uses it."""

    def __init__(self) -> None:
        self._loaded: WeakValueDictionary[Hashable, T] = WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        with self._lock:
            if (found := self._loaded.get(key)) is None:
                found = self._loaded[key] = load()
            return found
