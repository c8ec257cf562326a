"""Fitting additive codebooks, a block at a time: k-means starts each, and the beam search then trains them.

k-means fits each codebook to the whole error of the earlier ones. Training a block's codebooks together lets
each entry specialise, since the others explain the rest (competitive quantisation: Ozan, Kiranyaz and
Gabbouj, 2016).
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from dropneck_training.bottlenecks.codebook import ENTRIES, REACH, Block, argmax, products
from dropneck_training.nn.layers import principal_axes

MIN_ROWS = 5
"""The fewest distinct rows that an entry is fitted to. With fewer, it would nearly reveal a row of the data,
and would generalise badly."""
_MANY_ROWS = 2 * MIN_ROWS * ENTRIES  # enough to fill a codebook; with fewer rows, only k-means is run
_BLOCK = 8  # codebooks in a block; the beam search's tables grow with the square of this

_ROUNDS, _ROUNDS_ALONE = 3, 6  # k-means rounds when training follows, and when k-means is the whole fit
_START = 0.3  # a centroid starts as this share of a random row; a whole row would attract only itself
_PRIOR_ROWS = 10
"""Each centroid is shrunk as if its cluster had this many more rows at the origin. More would suit noisy
rows, and fewer would suit tight clusters."""

_FIRST, _LATER = (48, 60), (24, 30)
"""For the first block and for later ones: the principal axes used for each codebook, and the training steps.
The first block finds the data's structure. Its errors are nearly Gaussian, so later blocks lose nothing by
working on a few axes at a time."""
_BATCH, _MIN_BATCHES = 3000, 10
_LEARNING_RATE = 1.2  # 1 would move an entry to the mean of its rows in a full batch; the rate falls to zero
_DECAY_ROWS = 3  # the same shrinkage as `_PRIOR_ROWS`, during training


def blocks(residuals: Tensor, size: int) -> Iterator[Block]:
    """Fit `size` codebooks to rows on the grid, a block at a time. Each is subtracted from `residuals`."""
    for start in range(0, size, _BLOCK):
        count = min(_BLOCK, size - start)
        if len(residuals) < _MANY_ROWS:
            books = torch.stack([_centroids(residuals, _ROUNDS_ALONE) for _ in range(count)])
        else:
            dims, steps = _LATER if start else _FIRST
            axes = principal_axes(residuals, dims * (count if start else _BLOCK))
            rows = residuals @ axes
            books, paths, stretches = _trained(rows, count, steps)
            left = (rows - Block(books).sums(paths)).mul_(stretches[:, None])
            residuals.addmm_(left.sub_(rows), axes.T)
            books = books @ axes.T
        yield Block(books.round().clamp(-REACH, REACH).cpu())


def _trained(rows: Tensor, count: int, steps: int) -> tuple[Tensor, Tensor, Tensor]:
    """Train a block. Returns its codebooks, each row's path through them, and a stretch for each row.

    A row's error is smaller than that of an unseen row, because the entries were fitted to it. Multiplying it
    by the stretch corrects that, so that the next block trains on realistic errors.
    """
    left = rows.clone()
    start = torch.stack([_centroids(left, _ROUNDS) for _ in range(count)])
    books, paths = start.clone(), rows.new_empty(len(rows), count, dtype=torch.long)
    parts = max(_MIN_BATCHES, len(rows) // _BATCH)
    batches = [
        batch
        for _ in range(max(2, round(steps / parts)))
        for batch in torch.randperm(len(rows)).tensor_split(parts)
    ]
    for step, batch in enumerate(batches):
        block, errors = Block(books), rows[batch]
        paths[batch] = found = block.search(errors)
        errors -= block.sums(found)
        rate = _LEARNING_RATE * math.sqrt(len(batch) / _BATCH) * (1 - step / len(batches))
        # The codebooks move one after another. Moved at once, they would all correct the same error and
        # overshoot.
        for book, members in zip(books, (found % ENTRIES).T.contiguous(), strict=True):
            sums, counts = _sums(errors, members)
            pulls = (counts + _DECAY_ROWS / parts).clamp(min=len(batch) / ENTRIES)
            book += (move := rate * (sums - _DECAY_ROWS / parts * book) / pulls[:, None])
            errors -= move.index_select(0, members)
    lengths, stretches = (rows - Block(books).sums(paths)).square().sum(dim=1), torch.ones_like(rows[:, 0])
    for book, first, members in zip(books, start, (paths % ENTRIES).T, strict=True):
        # An entry of too few rows goes back to its start. It then no longer fits its rows, so they get no
        # stretch. Otherwise an outlier's error would triple in every block.
        is_shared = _is_shared(members, lengths)
        book.copy_(torch.where(is_shared[:, None], book, first))
        stretches += is_shared[members] / (torch.bincount(members)[members] + _DECAY_ROWS)
    return books, paths, stretches


def _centroids(residuals: Tensor, rounds: int) -> Tensor:
    """Fit one codebook by k-means, and subtract it from `residuals` in place.

    A row is always compared with its own centroid as that would be without the row. Otherwise the row would
    never leave its first cluster, and later codebooks would see smaller errors than those of unseen rows.
    """
    lengths = torch.linalg.vector_norm(residuals, dim=1).square()
    clusters = max(1, min(ENTRIES, len(residuals) // (2 * MIN_ROWS)))
    book = _START * residuals[torch.randperm(len(residuals))[:clusters]]
    members, shares = lengths.new_zeros(len(lengths), dtype=torch.long), torch.zeros_like(lengths)
    for _ in range(rounds):
        members = _nearest(residuals, lengths, book[:clusters], members, shares)
        sums, counts = _sums(residuals, members)
        book, shares = sums / (counts + _PRIOR_ROWS)[:, None], 1 / (counts[members] + _PRIOR_ROWS - 1)
        # A cluster that is too small starts again, as half of one of the largest.
        small = (counts[:clusters] < MIN_ROWS).nonzero()[:, 0]
        large = counts.topk(len(small)).indices.clamp(max=clusters - 1)
        book[small] = book[large] + 0.01 * residuals[torch.randint(len(residuals), (len(small),))]
    is_shared = _is_shared(members, lengths)
    book = torch.where(is_shared[:, None], book, _random_entries(residuals))
    shares = shares * is_shared[members]
    nearest = _nearest(residuals, lengths, book, members, shares)
    stretches = 1 + shares * (nearest == members)
    for rows, entries, stretch in zip(
        *(torch.split(each, 512) for each in (residuals, nearest, stretches)), strict=True
    ):
        rows.sub_(book.index_select(0, entries)).mul_(stretch[:, None])
    return book


def _nearest(rows: Tensor, lengths: Tensor, book: Tensor, members: Tensor, shares: Tensor) -> Tensor:
    """Each row's nearest entry. The distance to its own centroid counts 1 + `shares` times.

    That is how far the centroid would be if the row were left out of it. `lengths` are the rows' squared
    lengths.
    """
    costs, found = book.square().sum(dim=1) / 2, []
    for part, length, own, share in zip(
        *(torch.split(each, 1024) for each in (rows, lengths, members, shares)), strict=True
    ):
        gains = products(part, book).sub_(costs)
        apart = length / 2 - gains.gather(1, own[:, None])[:, 0]
        gains.scatter_(1, own[:, None], (length / 2 - apart * (1 + share).square())[:, None])
        found.append(argmax(gains))
    return torch.cat(found)


def _sums(rows: Tensor, members: Tensor) -> tuple[Tensor, Tensor]:
    """Each entry's sum and count of rows."""
    counts = torch.bincount(members, minlength=ENTRIES)
    sums = functional.embedding_bag(members.argsort(stable=True), rows, counts.cumsum(0) - counts, mode="sum")
    return sums, counts


def _is_shared(members: Tensor, lengths: Tensor) -> Tensor:
    """Whether each entry has at least `MIN_ROWS` rows, none of which is so long that it dominates."""
    longest, total = (
        lengths.new_zeros(ENTRIES).scatter_reduce_(0, members, lengths, how) for how in ("amax", "sum")
    )
    return (torch.bincount(members, minlength=ENTRIES) >= MIN_ROWS) & (longest <= total / 2)


def _random_entries(rows: Tensor) -> Tensor:
    """Entries to use where there are too few rows for a centroid: noise with about the rows' covariance.

    The fewer the rows, the more of the noise is spread evenly, which covers directions that the rows miss.
    Its variance is that of the best 8-bit code for a Gaussian of as many effective dimensions. The last entry
    is zero, so that a further byte never has to make a code worse.
    """
    sample = rows[torch.randperm(len(rows))[:512]]
    (count, dims), variance = sample.shape, sample.square().mean()
    even = dims / (dims + len(rows))
    shaped = torch.randn(ENTRIES, count, device=rows.device) @ sample / math.sqrt(count)
    noise = math.sqrt(1 - even) * shaped + (even * variance).sqrt() * torch.randn_like(shaped)
    gram = (noise @ noise.T).double()
    overlaps = (gram - gram.diag().diag()).square().sum() / (ENTRIES * (ENTRIES - 1))
    effective = float(gram.diag().mean().square() / overlaps) if overlaps else 1.0
    noise[-1] = 0
    return noise * math.sqrt(1 - ENTRIES ** (-2 / effective))
