"""Searching packed codes with Faiss."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dropneck.api import DataFrame, Model, codes_for
from dropneck.errors import MissingExtraError, OptionError, RowError, WrongModelError
from dropneck.model.codes import Codes, FloatCodes, PackedCodes
from dropneck.model.inputs import Rows

_CANDIDATES, _MIN_CANDIDATES = 4, 40
"""Faiss's distances are approximate. So it finds 4 candidates a neighbour, and we rank them exactly."""
_PROBED_SHARE = 16  # by default, a search probes one list in 16; more probes raise recall, and take longer
_ROWS_A_LIST = 64  # k-means samples for each list; more balance the lists, but slow the first `add`
_VALUES_A_PIECE = 1 << 22  # limits how many unpacked floats are in memory at once


class Neighbours(NamedTuple):
    distances: NDArray[np.float32]
    """(queries, k), rising: 1 − cosine, minus the dot product, L2, or how many values differ."""
    ids: NDArray[np.int64]
    """(queries, k) positions in the order of adding. With too few to find, −1 at an infinite distance."""


class _Candidates(NamedTuple):
    ids: NDArray[np.int64]
    vectors: FloatCodes


class Index:
    """A model's packed codes, in the Faiss index that can scan them as they are.

    `bytes` is their width. With `lists` it is an inverted file, whose lists the first `add` fits. `faiss` is
    the index itself: write it with Faiss, and give what Faiss reads back as `saved`.
    """

    def __init__(
        self, model: Model, *, bytes: int | None = None, lists: int | None = None, saved: Any = None
    ) -> None:
        if lists is not None and (lists < 1 or saved is not None):
            raise OptionError("`lists` is at least 1, and a saved index already has its own")
        self.model, self.bytes = model, model.code.width("packed", bytes)
        self._layout = _LAYOUTS[model.code.kind](model, self.bytes)
        self.faiss = self._layout.index(lists)
        if saved is not None:
            if not self._layout.is_own(saved):
                raise WrongModelError(
                    f"the saved index does not hold {self.bytes}-byte codes of the model {model.name!r}; "
                    "give the model and the `bytes` that it was made with"
                )
            self.faiss = saved

    def __len__(self) -> int:
        return int(self.faiss.ntotal)

    def add(self, packed: Codes) -> None:
        """A `uint8` array, or a sequence of `bytes` or base64. Longer codes are cut to the index's width."""
        packed = codes_for(self.model, packed)
        array = self.model.code.stacked(packed)
        if array.dtype != np.uint8 or not self.bytes <= array.shape[1] <= self.model.code.bytes:
            raise RowError(
                f"expected packed codes of {self.bytes} bytes, got {array.shape[1]} values of {array.dtype}; "
                "encode with format='packed', and give the index the same `bytes`"
            )
        array, step = array[:, : self.bytes], 1 + _VALUES_A_PIECE // self.faiss.d
        if not self.faiss.is_trained:
            self._fit_lists(array)
        for start in range(0, len(array), step):
            self._layout.add(self.faiss, np.ascontiguousarray(array[start : start + step]))

    def search(
        self,
        rows: Rows | DataFrame,
        k: int = 10,
        *,
        columns: Sequence[str] | None = None,
        probes: int | None = None,
    ) -> Neighbours:
        """The nearest codes to raw rows, which are not quantised. `probes` is how many lists to look in."""
        if k < 1 or (probes is not None and probes < 1):
            raise OptionError("`k` and `probes` are at least 1")
        if probes is not None and not hasattr(self.faiss, "nlist"):
            raise OptionError("`probes` is for an index with `lists`")
        queries = self._layout.placed(self.model.queries(rows, columns=columns, bytes=self.bytes))
        found = Neighbours(np.full((len(queries), k), np.inf, np.float32), np.full((len(queries), k), -1))
        if not len(self):
            return found
        count = min(len(self), max(_MIN_CANDIDATES, _CANDIDATES * k))
        step = 1 + _VALUES_A_PIECE // (count * self.faiss.d)
        for part in (slice(start, start + step) for start in range(0, len(queries), step)):
            ids, vectors = self._layout.candidates(self.faiss, queries[part], count, probes)
            vectors[ids < 0] = 0
            distances = np.where(ids < 0, np.inf, self._layout.distances(queries[part], vectors))
            order = np.lexsort((ids, distances))[:, :k]
            found.distances[part, :count] = np.take_along_axis(distances, order, axis=1)
            found.ids[part, :count] = np.take_along_axis(ids, order, axis=1)
        return found

    def _fit_lists(self, packed: PackedCodes) -> None:
        index = self.faiss
        if len(packed) < index.nlist:
            raise OptionError(
                f"the first codes that are added decide the {index.nlist:,} lists, and there are only "
                f"{len(packed):,}; add more at once, or ask for fewer `lists`"
            )
        sample = np.random.default_rng(0).permutation(len(packed))[: _ROWS_A_LIST * index.nlist]
        index.cp.min_points_per_centroid = 1  # or Faiss prints a warning
        vectors = self._layout.vectors(index, packed[sample])
        index.train_q1(len(vectors), _faiss().swig_ptr(vectors), False, index.metric_type)
        index.is_trained, index.nprobe = True, -(-index.nlist // _PROBED_SHARE)


class _Scalar:
    """A product quantiser whose groups are one value, or as many as fill the 4 bits of Faiss's fast scan.

    Under Hamming distance each level is a corner of a simplex, at a squared distance of 1 from the others.
    """

    def __init__(self, model: Model, bytes: int) -> None:
        self._code = code = model.code
        assert code.quantiser
        dims, count = code.dims_at(bytes), 2**code.bits
        of_each = code.quantiser.values(np.arange(count)[:, None].repeat(dims, axis=1)).T
        self._levels, self._corners = of_each[0], np.eye(count, dtype=np.float32) * np.float32(0.5**0.5)
        centroids = np.tile(self._corners, (dims, 1, 1)) if code.metric == "hamming" else of_each
        values = 4 // code.bits if code.bits < 3 and dims * code.bits % 4 == 0 else 1
        self._groups, self._bits = dims // values, values * code.bits
        levels = np.array(list(product(range(count), repeat=values)))
        self._table = centroids.reshape(self._groups, values, count, -1)[:, np.arange(values), levels].ravel()

    def index(self, lists: int | None) -> Any:
        faiss, width = _faiss(), len(self._table) >> self._bits
        if lists:  # the inverted fast scan cannot hand back the vectors that it finds
            index = faiss.IndexIVFPQ(faiss.IndexFlatL2(width), width, lists, self._groups, self._bits)
            index.by_residual = False
        else:
            kind = faiss.IndexPQFastScan if self._bits == 4 else faiss.IndexPQ
            index = kind(width, self._groups, self._bits)
        faiss.copy_array_to_vector(self._table, index.pq.centroids)
        index.is_trained = not lists
        return index

    def is_own(self, index: Any) -> bool:
        """Whether it has this layout. An index holds nothing else that tells two scalar models apart."""
        return hasattr(index, "pq") and np.array_equal(
            _faiss().vector_to_array(index.pq.centroids), self._table
        )

    def placed(self, codes: FloatCodes) -> FloatCodes:
        if self._code.metric != "hamming":
            return codes
        midpoints = self._levels[:-1] + np.diff(self._levels) / 2
        return self._corners[np.searchsorted(midpoints, codes)].reshape(len(codes), -1)

    def vectors(self, index: Any, packed: PackedCodes) -> FloatCodes:
        return self.placed(self._code.unpack(packed))

    def add(self, index: Any, packed: PackedCodes) -> None:
        index.add(self.vectors(index, packed))

    def candidates(self, index: Any, queries: FloatCodes, count: int, probes: int | None) -> _Candidates:
        options = None if probes is None else _faiss().SearchParametersIVF(nprobe=probes)
        return _Candidates(*index.search_and_reconstruct(queries, count, params=options)[1:])

    def distances(self, queries: FloatCodes, vectors: FloatCodes) -> NDArray[Any]:
        apart = np.linalg.norm(vectors - queries[:, None], axis=2)
        return np.asarray(np.square(apart).round() if self._code.metric == "hamming" else apart)


class _Codebook:
    """A residual quantiser, which Faiss scans by tables of dot products.

    For L2, the index stores each code's squared length beside it. For cosine, the candidates come from L2
    too, because the dot product alone would favour long vectors over near ones. One byte of length is enough.
    """

    def __init__(self, model: Model, bytes: int) -> None:
        self._metric, self._books = model.code.metric, model.codebooks(bytes)
        # Centring leaves L2 distances as they are, and gives float32 more precision for them.
        centre = self._books[0].mean(axis=0)
        self._origin = centre if self._metric == "l2" else np.zeros_like(centre)
        self._books[0] -= self._origin

    def index(self, lists: int | None) -> Any:
        faiss, (size, _, dims) = _faiss(), self._books.shape
        metric = faiss.METRIC_INNER_PRODUCT if self._metric == "dot" else faiss.METRIC_L2
        lengths = {"dot": "ST_LUT_nonorm", "cosine": "ST_norm_qint8", "l2": "ST_norm_float"}
        layout = size, 8, metric, getattr(faiss.AdditiveQuantizer, lengths[str(self._metric)])
        if lists:
            index = faiss.IndexIVFResidualQuantizer(faiss.IndexFlat(dims, metric), dims, lists, *layout)
            index.by_residual = False
        else:
            index = faiss.IndexResidualQuantizer(dims, *layout)
        faiss.copy_array_to_vector(self._books.ravel(), index.rq.codebooks)
        # For cosine, one byte holds a rebuilt row's squared length, which is within the rows' variance of 1.
        spread = max(1 - float(np.square(self._books[0].mean(axis=0), dtype=np.float64).sum()), 1e-6)
        index.rq.norm_min, index.rq.norm_max = 1 - spread, 1 + spread / 2
        index.rq.is_trained, index.is_trained = True, not lists
        return index

    def is_own(self, index: Any) -> bool:
        books = _faiss().vector_to_array(index.rq.codebooks) if hasattr(index, "rq") else np.empty(0)
        return np.array_equal(books, self._books.ravel())

    def placed(self, queries: FloatCodes) -> FloatCodes:
        return np.asarray(queries - self._origin, np.float32)

    def vectors(self, index: Any, packed: PackedCodes) -> FloatCodes:
        spare = np.zeros((len(packed), index.rq.code_size - packed.shape[1]), np.uint8)
        sums: FloatCodes = index.rq.decode(np.hstack([packed, spare]))
        return sums

    def add(self, index: Any, packed: PackedCodes) -> None:
        pointer, entries = _faiss().swig_ptr, packed.astype(np.int32)
        stored = np.zeros((len(packed), index.rq.code_size), np.uint8)
        index.rq.pack_codes(len(packed), pointer(entries), pointer(stored))  # this adds the lengths
        if hasattr(index, "nlist"):  # each code then starts with its list's number
            lists = index.quantizer.assign(self.vectors(index, packed), 1).astype("<i8")
            stored = np.hstack([lists.view(np.uint8)[:, : index.coarse_code_size()], stored])
        index.add_sa_codes(stored, np.arange(index.ntotal, index.ntotal + len(packed)))

    def candidates(self, index: Any, queries: FloatCodes, count: int, probes: int | None) -> _Candidates:
        """The probed lists are scanned as one, since Faiss would compute the lookup tables anew for each."""
        if not hasattr(index, "nlist"):
            return _Candidates(*index.search_and_reconstruct(queries, count)[1:])
        from faiss.contrib.inspect_tools import get_invlist

        pointer, scanner = _faiss().swig_ptr, index.get_InvertedListScanner(False, None, None)
        found = _Candidates(
            np.full((len(queries), count), -1), np.zeros((len(queries), count, index.d), np.float32)
        )
        near = index.quantizer.assign(queries, min(probes or index.nprobe, index.nlist))
        for at, lists in enumerate(near.tolist()):
            parts = [get_invlist(index.invlists, each) for each in lists]  # type: ignore[no-untyped-call]
            ids, codes = map(np.concatenate, zip(*parts, strict=True))
            query, apart = np.ascontiguousarray(queries[at]), np.empty(len(ids), np.float32)
            scanner.set_query(pointer(query))
            scanner.set_list(0, 0)
            scanner.distances_to_codes(len(ids), pointer(codes), pointer(apart))
            apart *= -1 if index.metric_type == _faiss().METRIC_INNER_PRODUCT else 1
            best = np.argpartition(apart, count)[:count] if len(ids) > count else np.arange(len(ids))
            found.ids[at, : len(best)] = ids[best]
            found.vectors[at, : len(best)] = index.rq.decode(codes[best])
        scanner.__swig_destroy__(scanner)  # Faiss never frees it, and setting `thisown` corrupts memory
        return found

    def distances(self, queries: FloatCodes, vectors: FloatCodes) -> NDArray[Any]:
        if self._metric == "l2":
            return np.asarray(np.linalg.norm(vectors - queries[:, None], axis=2))
        dots: FloatCodes = (vectors @ queries[:, :, None])[:, :, 0]
        return -dots if self._metric == "dot" else 1 - dots / np.linalg.norm(vectors, axis=2).clip(1e-30)


_LAYOUTS: dict[str, type[_Scalar | _Codebook]] = {"scalar": _Scalar, "codebook": _Codebook}


def _faiss() -> Any:
    try:
        import faiss
    except ModuleNotFoundError:
        raise MissingExtraError("search") from None
    return faiss
