"""A loaded model, and the one place that chains its stages."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dropneck.errors import DeviceError, InferenceError, ModelError, OptionError, RowError
from dropneck.model.codes import CodeFormat
from dropneck.model.contract import Contract, Plan
from dropneck.model.folder import DECODER, DETECTOR, ENCODER, HEADS, MANIFEST, SPREAD, ModelFiles
from dropneck.model.info import ModelInfo
from dropneck.model.inputs import Array
from dropneck.model.manifest import parse_manifest
from dropneck.model.preprocessing import Preprocessor
from dropneck.model.routing import Router
from dropneck.model.session import Session, agree, devices_for
from dropneck.model.shapley import shapley_values

SUMS = "sums"
"""A codebook decoder's second output."""

_ENCODER_OUTPUTS = {"float": "codes", "packed": "packed"}
_UNQUANTISED_OUTPUTS = {"float": "unquantised", "packed": "packed"}
_BATCH_ROWS = 1024
# More rows than these outgrow the processor's cache. A beam search then takes twice as long a row, and a
# network of many columns about a sixth longer.
_BEAM_ROWS, _WIDE_ROWS = 128, 256
_WIDE_COLUMNS = 64
_RUN_BYTES = 8 * 2**20  # of input in one run; onnxruntime allocates several times as much, and keeps it


def as_near(found: NDArray[Any], expected: NDArray[Any], rows: NDArray[Any]) -> bool:
    """Whether rebuilt rows are about as near to `rows` as those expected.

    After a near-tie, a search may end in a wholly different code that is just as good.
    """
    if not found.shape == expected.shape == rows.shape:
        return False
    error, usual, spread = (
        np.linalg.norm(np.subtract(each, rows, dtype=np.float64))
        for each in (found, expected, rows.mean(axis=0))
    )
    return bool(error <= 1.1 * usual + 0.01 * spread)


class Runtime(Contract):
    """`run` takes the features that the `preprocessor` makes of `inputs.read`, or codes from `code.read`.

    One instance may be used from several threads.
    """

    def __init__(self, name: str, files: Mapping[str, bytes], device: str = "cpu", threads: int = 1) -> None:
        """Check and open the `files` of a model folder, given by name."""
        self.files = files if isinstance(files, ModelFiles) else ModelFiles(files)
        if MANIFEST not in files:
            raise ModelError(f"{MANIFEST} is missing")
        super().__init__(name, parse_manifest(files[MANIFEST]))
        self._head_outputs = outputs = [head.output for head in self.heads]
        # A codebook decoder only rebuilds the row. Any other heads read that, in a graph of their own.
        self._decoder_outputs = outputs[-1:] if self.code.decoded_from == "packed" else outputs
        self._asked_for = device, threads
        self.device, *gpus = devices_for(device)
        """Where it runs. Under `auto` this names the GPU if any batch goes there."""
        self._start(threads)
        self.gpu_from: dict[str, int] = {}
        """Under `auto`, the smallest batch that each stage sends to the GPU: rows, or tokens for a text."""
        self.gpu_failure: str | None = None
        """Why `auto` could not use a GPU although onnxruntime is built for one."""
        for gpu in gpus:
            try:
                self._add_gpu(Runtime(name, self.files, gpu, threads))
            except (DeviceError, InferenceError, ModelError) as error:
                self.gpu_failure = str(error)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model's files, and opens them afresh."""
        return type(self), (self.name, dict(self.files), *self._asked_for)

    @classmethod
    def load(cls, path: str | Path, device: str = "cpu", threads: int = 1) -> Self:
        """Open a model folder, after checking its format version, hashes and self-test vectors."""
        folder = Path(path)
        try:
            if not folder.is_dir():
                raise ModelError("there is no such folder")
            return cls(folder.absolute().name, ModelFiles.in_folder(folder), device, threads)
        except (ModelError, InferenceError, OSError) as error:
            raise ModelError(f"cannot load the model {folder}: {error}") from error

    @cached_property
    def info(self) -> ModelInfo:
        """Its columns, targets, code, scores and findings, as `dropneck inspect --json` prints them."""
        return ModelInfo.of(self.name, self.manifest, self.device)

    @property
    def most_rows(self) -> int:
        """The most rows in one run that keep its memory small, however wide they are."""
        return max(1, _RUN_BYTES // (4 * sum(block.width for block in self.inputs.blocks)))

    def run(self, plan: Plan, array: Array) -> list[NDArray[Any]]:
        """The codes in the plan's formats, each head's outputs if it predicts, and any explanations."""
        if plan.options.explain:
            found = self.run(plan._replace(options=plan.options._replace(explain=False)), array)
            return [*found, self._explanations(plan, array, found[len(plan.formats) :])]
        if self.code.decoded_from == "packed":
            return self._run_through_packed(plan, array)
        formats: Sequence[CodeFormat] = (*plan.formats, "float") if plan.predicts else plan.formats
        names = _UNQUANTISED_OUTPUTS if plan.is_unquantised else _ENCODER_OUTPUTS
        found = [array] if plan.from_codes else self._encode([names[each] for each in formats], array)
        if plan.bytes is not None:
            found = [
                np.ascontiguousarray(codes[:, : self.code.width(format, plan.bytes)])
                for format, codes in zip(formats, found, strict=True)
            ]
        if plan.predicts:
            outputs = self._decode(self._decoder_outputs, codes := self.code.pad(found[-1]))
            found[-1:] = outputs if plan.options.interval is None else self._with_spreads(codes, outputs)
        return found

    def run_all(self, plan: Plan, rows: Array | Iterable[Array]) -> list[NDArray[Any]]:
        """`run` for any number of rows, in pieces: onnxruntime keeps the memory of its largest batch."""
        results, done = [], 0
        for chunk in [rows] if isinstance(rows, np.ndarray) else rows:
            step = self._batch_rows(len(chunk))
            for start in range(0, len(chunk), step):
                try:
                    results.append(self.run(plan, chunk[start : start + step]))
                except RowError as error:
                    raise error.after(done + start) from None
            done += len(chunk)
        return [np.concatenate(each) for each in zip(*results, strict=True)]

    def unquantised(self, array: Array) -> NDArray[np.float32]:
        """The encoder's values before rounding. Unlike codes, these can be compared across machines."""
        output, starts = "unquantised" if self.code.widths else "codes", range(0, len(array), _BATCH_ROWS)
        return np.concatenate([self._encode([output], array[at : at + _BATCH_ROWS])[0] for at in starts])

    def query_vectors(self, array: Array) -> NDArray[np.float32]:
        """What a search compares with the widest float codes: unrounded, where the metric allows."""
        if self.code.metric == "hamming":
            return self.run_all(self.plan("float"), array)[0]
        return self.unquantised(array)

    def codebooks(self, bytes: int) -> NDArray[np.float32]:
        """(bytes, 256, dims) entries whose sums are the rebuilt rows, before any is scaled to unit length.

        They are read off the decoder, by changing one byte at a time, so the first also holds the centre.
        """
        if self.code.decoded_from != "packed" or not self._decoder:
            raise OptionError(f"the model {self.name!r} has no codebooks")
        books, width = [], self.code.width("packed", bytes)
        for at in range(width):
            codes = np.zeros((256, width), np.uint8)
            codes[:, at] = np.arange(256)
            books += self._decode([SUMS], codes)
        means = np.mean(books, axis=1, dtype=np.float64, keepdims=True)
        centred = np.subtract(books, means, dtype=np.float32)
        centred[0] += means.sum(axis=0) - (width - 1) * books[0][0].astype(np.float64)
        return centred

    def _explanations(self, plan: Plan, rows: Array, outputs: list[NDArray[Any]]) -> NDArray[np.float64]:
        """(rows, explained heads, kept columns and the baseline), given the heads' `outputs` for the rows."""
        wanted = {at: head.explained(outputs[at]) for at, head in self._explained.items()}
        plain = self.plan(predicts=True, bytes=plan.bytes)

        def values(mixed: Array, of_row: NDArray[np.intp]) -> NDArray[Any]:
            try:
                found, every = self.run_all(plain, mixed), np.arange(len(mixed))
            except RowError as error:
                raise RowError(error.problem, int(of_row[error.row or 0])) from None
            return np.column_stack([found[at][every, own[of_row]] for at, own in wanted.items()])

        return shapley_values(rows, self._reference, values, len(wanted))

    def _encode(self, outputs: list[str], array: Array) -> list[NDArray[Any]]:
        return self._encoder.for_size(len(array)).run(outputs, array)

    def _decode(self, outputs: list[str], codes: NDArray[Any]) -> list[NDArray[Any]]:
        return self._decoder.for_size(len(codes)).run(outputs, codes) if self._decoder else []

    def _batch_rows(self, rows: int) -> int:
        """How many of `rows` rows to put in each run, on the device that they will go to."""
        if self.code.decoded_from == "packed":
            return min(_BEAM_ROWS, self.most_rows)
        is_on_cpu = not self._encoder.for_size(rows).is_gpu
        is_wide = self.inputs.width >= _WIDE_COLUMNS
        return min(_WIDE_ROWS if is_wide and is_on_cpu else _BATCH_ROWS, self.most_rows)

    def _with_spreads(self, codes: Array, outputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """Each regression's output, with the spreads of its interval as two more columns.

        The spreads have a graph of their own, since onnxruntime computes a whole graph in each run.
        """
        predicted = [each for head, each in zip(self.heads, outputs, strict=True) if head.kind == "regress"]
        names = self._spread_outputs
        found = self._spread.run(names, np.hstack([codes, *predicted])) if self._spread else []
        spreads = dict(zip(names, found, strict=True))
        return [
            np.hstack([each, spreads[name]]) if name in spreads else each
            for name, each in zip(self._head_outputs, outputs, strict=True)
        ]

    def _run_through_packed(self, plan: Plan, array: NDArray[Any]) -> list[NDArray[Any]]:
        """`run` where both the float code and the last head's output are the rebuilt row."""
        if plan.from_codes and array.dtype != np.uint8:
            if plan.bytes not in (None, self.code.bytes):
                raise RowError(
                    "a float code is the rebuilt row, and cannot be cut; send it without `bytes`", 0
                )
            return self._from_rebuilt(plan, array.copy())
        encoded = ["packed", "unquantised"] if plan.is_unquantised else ["packed"]
        found = dict(zip(encoded, [array] if plan.from_codes else self._encode(encoded, array), strict=True))
        found["packed"] = np.ascontiguousarray(found["packed"][:, : plan.bytes])
        names = _UNQUANTISED_OUTPUTS if plan.is_unquantised else _ENCODER_OUTPUTS
        wanted = [names[each] for each in plan.formats]
        if plan.predicts or "codes" in wanted:
            (found["codes"],) = self._decode(self._decoder_outputs, found["packed"])
        outputs = self._from_rebuilt(plan, found["codes"]) if plan.predicts else []
        return [*(found[each] for each in wanted), *outputs]

    def _from_rebuilt(self, plan: Plan, rows: NDArray[Any]) -> list[NDArray[Any]]:
        """Each head's outputs, from the rows that a codebook decoder has rebuilt."""
        outputs = [*self._labeller.run(self._head_outputs[:-1], rows), rows] if self._labeller else [rows]
        return outputs if plan.options.interval is None else self._with_spreads(rows, outputs)

    def _start(self, threads: int) -> None:
        self._encoder = Router(self._open(ENCODER, threads))
        self._decoder = Router(self._open(DECODER, threads)) if self.heads else None
        self._labeller = self._open(HEADS, threads) if self._head_outputs != self._decoder_outputs else None
        self._spread = self._open(SPREAD, threads) if self._spread_outputs else None
        detector = self._open(DETECTOR, threads) if DETECTOR in self.manifest.files else None
        self.preprocessor = Preprocessor(self.inputs, self.files, self.device, threads, detector)
        self._self_test()

    def _add_gpu(self, on_gpu: "Runtime") -> None:
        """Give each stage of `on_gpu`, which has passed its own self-tests, the batches that it runs faster.

        If a run fails meanwhile, this model stays wholly on the CPU.
        """
        row, outputs = self.preprocessor.example_features(), [_ENCODER_OUTPUTS[self.code.decoded_from]]
        most_rows = on_gpu._batch_rows(_BATCH_ROWS)
        encoder = self._encoder.with_gpu(
            on_gpu._encoder.default, lambda session, rows: session.run(outputs, rows), row, most_rows
        )
        decoder = None
        if self._decoder and on_gpu._decoder:
            (code,) = self._encode(outputs, row)
            decoder = self._decoder.with_gpu(
                on_gpu._decoder.default,
                lambda session, codes: session.run(self._decoder_outputs, codes),
                code,
                most_rows,
            )
        preprocessor = self.preprocessor.with_gpu(on_gpu.preprocessor, most_rows)
        self.preprocessor, self._encoder, self._decoder = preprocessor, encoder, decoder
        stages = {**preprocessor.stages, "encoder": encoder, "decoder": decoder}
        self.gpu_from = {name: stage.gpu_from for name, stage in stages.items() if stage and stage.gpu}
        if self.gpu_from:
            self.device = on_gpu.device

    def _open(self, name: str, threads: int) -> Session:
        session = Session.shared(self.files, name, self.manifest.files, self.device, threads)
        if session.metadata.get("model_id") != self.model_id:
            raise ModelError(f"{name} belongs to another model")
        return session

    def _self_test(self) -> None:
        test, is_searched = self.manifest.self_test, self.code.decoded_from == "packed"
        try:
            rows, codes = test.rows(self.inputs), np.array(test.codes, np.float32)
            values, expected = np.array(test.values), [np.array(head.outputs) for head in test.heads]
        except (IndexError, ValueError):
            raise ModelError(f"the self-test vectors in {MANIFEST} are ragged") from None
        if not agree(self.unquantised(rows), values):
            raise ModelError(f"{ENCODER} fails its self-test on {self.device}")
        found = self._decode(self._decoder_outputs, codes.astype(np.uint8) if is_searched else codes)
        if self._labeller:
            codes = expected[-1].astype(np.float32)
            found[:0] = self._labeller.run(self._head_outputs[:-1], codes)
        if not all(map(agree, found, expected, (head.spread for head in test.heads))):
            names = f"{DECODER} or {HEADS}" if self._labeller else DECODER
            raise ModelError(f"{names} fails its self-test on {self.device}")
        if self._spread:
            stored = [
                np.c_[head.outputs, np.reshape(head.intervals, (len(codes), -1))] for head in test.heads
            ]
            if not all(map(agree, self._with_spreads(codes, expected), stored)):
                raise ModelError(f"{SPREAD} fails its self-test on {self.device}")
        if is_searched and not as_near(self.run(self.plan("float"), rows)[0], expected[-1], values):
            raise ModelError(
                f"{ENCODER} fails its self-test on {self.device}: its codes are not near their rows"
            )
