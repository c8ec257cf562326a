"""What counts as a category: which spellings are the same one, and which numbers are only codes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from dropneck.arrays import Floats, Positions
from dropneck.io.field import Field, is_text
from dropneck.model.answers import Label
from dropneck.model.columns import category_key, positions_among
from dropneck_training.data.association import SIGNIFICANT, effect, refines
from dropneck_training.data.identifiers import has_trend

Evidence = Callable[[], tuple[Positions, Floats]]
"""Returns some rows' positions and their other columns. It is called only if a category has two spellings."""

_STRAY_SHARE = 0.05  # a spelling in a smaller share of a category's rows is a typing mistake
_DELIBERATE_SHARE = 0.25  # short codes spelled another way this often, as AA and Aa are, differ on purpose
_ANSWERS = {"y", "yes", "n", "no", "t", "true", "f", "false", "m", "ok", "na"}
_VERSION = re.compile(r"\d+\.\d*[1-9]0*")
_MAX_VERSIONS = 50

# A column needs this many different values to be read as codes. Fewer small numbers are likelier a rating
# scale, and a network can give each of those an effect of its own anyway.
_MIN_SMALL_CODES, _MIN_CODES = 10, 5
# If a larger share of the rows has a number that occurs once, too many new rows would have unseen categories.
_MAX_LONE_SHARE = 0.2
# A lower limit would mistake hours and week numbers for codes, and a higher one would miss a dozen shop IDs.
_MIN_ROUGHNESS = 0.4
_MIN_ROUGH_SHARE = 0.05  # of the target's variance; for less, categories would cost more than they give


def count_categories(cells: Sequence[Any], evidence: Evidence | None = None) -> dict[Label, int]:
    """How often each category occurs, under its commonest spelling; the most frequent first.

    Spellings with one `category_key` are one category, unless they differ on purpose: as versions do, as
    short codes in common use do, or in what `evidence` says about their rows.
    """
    by_key: dict[str, Counter[Label]] = defaultdict(Counter)
    tidy: dict[str, Label] = {}
    for cell, count in Counter(cells).most_common():
        if cell is not None and (key := category_key(cell)):
            by_key[key][tidy.setdefault(_spacing_key(cell), cell)] += count
    rivals = {key: spellings for key, spellings in by_key.items() if len(spellings) > 1}
    are_codes = _are_short_codes(rivals)
    differ = are_codes or (evidence is not None and _behave_differently(cells, rivals, evidence))
    counts: dict[Label, int] = {}
    for key, spellings in by_key.items():
        (usual, _), *others = spellings.most_common()
        least = 1 if are_codes else max(2, _STRAY_SHARE * spellings.total())
        is_split = (differ and (are_codes or key not in _ANSWERS)) or _VERSION.fullmatch(key)
        apart = {label: count for label, count in others if is_split and count >= least}
        counts |= {usual: spellings.total() - sum(apart.values()), **apart}
    order = sorted(counts, key=lambda label: (-counts[label], category_key(label), str(label)))
    return {label: counts[label] for label in order}


def similar_spellings(name: str, cells: Sequence[Any], categories: Sequence[Label]) -> str | None:
    """A message on the first two spellings that differ only in case or in a final punctuation mark."""
    known, usual = set(map(str, categories)), dict[str, str]()
    for text in map(str, categories):
        if (bare := text.rstrip(".,;!")) != text and bare in known:
            return f"In {name!r}, {bare!r} and {text!r} count as two. If they are one, correct the cells."
    for cell, count in Counter(cells).most_common():
        if not isinstance(cell, str) or (cell not in known and count < max(2, _STRAY_SHARE * len(cells))):
            continue
        other = usual.setdefault(cell.casefold(), cell)
        if other != cell and other in known:
            verdict = "count as two" if cell in known else "count as one. If they differ, rename one"
            return f"In {name!r}, {other!r} and {cell!r} {verdict}."
    return None


def holds_versions(field: Field, numbers: Floats) -> bool:
    """Whether a few numbers are written both as `1.1` and as `1.10`, and so are labels."""
    if not is_text(field.values.type) or len(values := np.unique(numbers)) > _MAX_VERSIONS:
        return False
    if (values % 1 > 0).sum() == 0 or len(field.filled.unique()) <= len(values):
        return False
    labels = count_categories(field.filled.to_pylist())
    return len(labels) > len(set(map(category_key, labels)))


def are_codes(numbers: Floats, evidence: Floats, columns: int, is_called_id: bool) -> bool:
    """Whether numbers name things, as postcodes do, rather than measure them.

    They are whole, they repeat, and their effect on the targets in `evidence` is not smooth in their order.
    `columns` is how many columns are tested, which the p-value is corrected for.
    """
    known = ~np.isnan(numbers)
    present = numbers[known]
    if (present != present.round()).any():
        return False
    values, levels, counts = np.unique(present, return_inverse=True, return_counts=True)
    if len(values) < 3 or (counts == 1).sum() > _MAX_LONE_SHARE * (len(present) - counts.max()):
        return False
    if is_called_id:
        return True
    are_years = values[0] >= 1800 and values[-1] <= 2100
    are_few = len(values) < (_MIN_SMALL_CODES if values[0] < 100 else _MIN_CODES)
    is_mostly_none = counts[0] > len(present) / 3  # as 0 or −1 is, in a count
    if are_few or values[1] < 0 or are_years or is_mostly_none:
        return False
    if has_trend(numbers[known], evidence[known]):
        return False
    found = effect(levels, evidence[known])
    is_rough = found.roughness > _MIN_ROUGHNESS and found.roughness * found.share > _MIN_ROUGH_SHARE
    return is_rough and found.rough_p * columns < 10 * SIGNIFICANT


def _spacing_key(cell: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(cell)).split())


def _are_short_codes(rivals: dict[str, Counter[Label]]) -> bool:
    """Whether the spellings are codes whose case matters, such as `a` and `A`, or `AaBb` and `AABB`.

    Words are not, and neither are answers such as `Y` and `y`.
    """

    def is_code(key: str, spellings: Iterable[Label]) -> bool:
        is_word = all(each in (key, key.upper(), key.title(), key.capitalize()) for each in spellings)
        return 0 < sum(map(str.isalpha, key)) <= (2 if is_word else 6)

    total = sum(spellings.total() for spellings in rivals.values())
    unusual = total - sum(max(spellings.values()) for spellings in rivals.values())
    are_all_codes = all(map(is_code, rivals, rivals.values())) and not rivals.keys() <= _ANSWERS
    return are_all_codes and unusual >= max(2, _DELIBERATE_SHARE * total)


def _behave_differently(cells: Sequence[Any], rivals: dict[str, Counter[Label]], evidence: Evidence) -> bool:
    """Whether the rows of different spellings of one word differ in the other columns too."""
    spellings = [label for key, each in rivals.items() if key not in _ANSWERS for label in each]
    if not spellings:
        return False
    rows, values = evidence()
    fine = positions_among([cells[row] for row in rows], spellings)
    coarse = np.unique([category_key(label) for label in spellings], return_inverse=True)[1]
    return refines(coarse[fine[fine >= 0]], fine[fine >= 0], values[fine >= 0])
