"""Fitting additive codebooks, a block at a time: k-means starts each, and the beam search then trains them.

k-means fits a codebook to all that the earlier ones left. Training a block together lets each entry
specialise, as the others explain the rest (competitive quantisation: Ozan, Kiranyaz and Gabbouj, 2016).
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from dropneck_training.bottlenecks.codebook import ENTRIES, REACH, Block, argmax, products
from dropneck_training.nn.layers import in_chunks, principal_axes

MIN_ROWS = 5
"""Distinct rows behind an entry. One of fewer would be nearly a row of the data, and generalises badly."""
_MANY_ROWS = 2 * MIN_ROWS * ENTRIES  # enough to fill a codebook; with fewer, k-means is all that is done
_BLOCK = 8  # codebooks; a block's tables grow with the square of this

_ROUNDS, _ROUNDS_ALONE = 3, 6  # of k-means, as a start and as the whole fit
_START = 0.3  # of a random row, as a first centroid; a whole row would attract only itself
_PRIOR_ROWS = 10  # imagined at the origin in each cluster; more suit noisy rows, and fewer tight clusters

_FIRST, _LATER = (48, 60), (24, 30)
"""A block's principal axes for each codebook, and its training steps. The first block finds the data's
structure. What it leaves is nearly Gaussian, and is coded as well along a few axes at a time."""
_BATCH, _MIN_BATCHES = 3000, 10
_LEARNING_RATE = 1.2  # of the way to the mean of an entry's rows in a full batch; it falls to nothing
_DECAY_ROWS = 3  # as `_PRIOR_ROWS`, in training

_WILD = 16  # times the length that nine rows in ten stay within; longer ones would coarsen the grid for all


def usual_rows(vectors: Tensor) -> Tensor:
    """Each row once, so that copies cannot pass for the rows that a centroid needs; and no wild one."""
    last = {hash(row.tobytes()): at for at, row in enumerate(vectors.numpy())}
    rows = vectors if len(last) == len(vectors) else vectors[list(last.values())]
    middle = rows[:: 1 + len(rows) // 1024].double().median(dim=0).values
    lengths = in_chunks(lambda part: (part - middle).norm(dim=1), rows)
    is_usual = lengths <= _WILD * lengths.quantile(0.9)
    return rows if is_usual.all() else rows[is_usual]


def blocks(residuals: Tensor, size: int) -> Iterator[Block]:
    """`size` codebooks for rows on the grid. Each block is subtracted from `residuals` in place."""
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
    """A block's codebooks, each row's path through them, and how much larger an unseen row's error is."""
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
        # One codebook after another: moved all at once, they would each mend the same error, and overshoot.
        for book, members in zip(books, (found % ENTRIES).T.contiguous(), strict=True):
            sums, counts = _sums(errors, members)
            pulls = (counts + _DECAY_ROWS / parts).clamp(min=len(batch) / ENTRIES)
            book += (move := rate * (sums - _DECAY_ROWS / parts * book) / pulls[:, None])
            errors -= move.index_select(0, members)
    lengths, stretches = (rows - Block(books).sums(paths)).square().sum(dim=1), torch.ones_like(rows[:, 0])
    for book, first, members in zip(books, start, (paths % ENTRIES).T, strict=True):
        book.copy_(torch.where(_is_shared(members, lengths)[:, None], book, first))
        stretches += 1 / (torch.bincount(members)[members] + _DECAY_ROWS)
    return books, paths, stretches


def _centroids(residuals: Tensor, rounds: int) -> Tensor:
    """A codebook by k-means, which is subtracted from `residuals` in place.

    A row's own centroid is always worked out without it. It would otherwise hold the row to its first
    cluster, and later codebooks would see smaller errors than those of unseen rows.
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
    book, shares = (
        torch.where(is_shared[:, None], book, _random_entries(residuals)),
        shares * is_shared[members],
    )
    nearest = _nearest(residuals, lengths, book, members, shares)
    stretches = 1 + shares * (nearest == members)
    for rows, entries, stretch in zip(
        *(torch.split(each, 512) for each in (residuals, nearest, stretches)), strict=True
    ):
        rows.sub_(book.index_select(0, entries)).mul_(stretch[:, None])
    return book


def _nearest(rows: Tensor, lengths: Tensor, book: Tensor, members: Tensor, shares: Tensor) -> Tensor:
    """Each row's nearest entry. Without the row, its own cluster's lies 1 + `shares` times as far from it."""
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
    """For each entry, whether enough rows stand behind it. One long row can outweigh several."""
    longest, total = (
        lengths.new_zeros(ENTRIES).scatter_reduce_(0, members, lengths, how) for how in ("amax", "sum")
    )
    return (torch.bincount(members, minlength=ENTRIES) >= MIN_ROWS) & (longest <= total / 2)


def _random_entries(rows: Tensor) -> Tensor:
    """Stand-ins for the centroids that there are too few rows for: noise, shaped like the rows.

    The fewer the rows, the more of it is spread evenly, over directions that they miss too. Its variance is
    that of the best code of 8 bits for a Gaussian of as many effective dimensions. One entry is zero, so that
    no byte need make a code worse.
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
