"""Finding a column by the name that someone typed."""

import difflib
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cached_property

from dropneck.errors import DataError

_LISTED = 8


class Names(tuple[str, ...]):
    """Column names, in order. An exact match comes first, then one in another case or spacing."""

    def match(self, name: str) -> str | None:
        alike = self._by_key.get(_key(name), [])
        if name in alike:
            return name
        return alike[0] if len(alike) == 1 else None

    def find(self, name: str, owner: str) -> str:
        if (found := self.match(name)) is not None:
            return found
        close = difflib.get_close_matches(_key(name), self._by_key, n=1)
        hint = f"did you mean {self._by_key[close[0]][0]!r}?" if close else f"it has {listed(self) or 'none'}"
        raise DataError(f"{owner} has no column {name!r}; {hint}")

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for name in self:
            alike.setdefault(_key(name), []).append(name)
        return alike


def distinct_names(names: Iterable[str], owner: str) -> Names:
    counts = Counter(names)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise DataError(f"{owner} has two columns named {twice[0]!r}; rename one")
    return Names(counts)


def listed(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    names = list(names)
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(map(repr, names[:_LISTED])) + more


def _key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
