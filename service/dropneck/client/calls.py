"""What each of a client's methods does. Rows are read here as a loaded model reads them."""

from collections.abc import Callable, Sequence
from typing import Any

import httpx
import numpy as np
from numpy.typing import NDArray

from dropneck.api import AnyCodes, DataFrame, Predictions, codes_for, tagged, warn_of
from dropneck.client.exchange import Steps, T, exchange
from dropneck.client.remote import RemoteModel
from dropneck.errors import DataError, OptionError, WrongModelError
from dropneck.io import read_rows
from dropneck.model.codes import CodeFormat
from dropneck.model.contract import Plan
from dropneck.model.info import ModelInfo
from dropneck.model.inputs import Notice, Rows

_Noted = Steps[tuple[T, list[Notice]]]


class Calls:
    """It keeps the description of the model from one call to the next."""

    def __init__(self, http: httpx.Client | httpx.AsyncClient, name: str | None, retries: int) -> None:
        self._http, self._name, self._retries = http, name, retries
        self._known: RemoteModel | None = None
        self._first_id: str | None = None

    def info(self) -> Steps[ModelInfo]:
        """`Model.info` of the model that is served now."""
        model = yield from self._describe()
        return ModelInfo.of(model.name, model.manifest, model.device)

    def encode(
        self,
        rows: Rows | DataFrame,
        *,
        columns: Sequence[str] | None = None,
        format: CodeFormat = "float",
        bytes: int | None = None,
    ) -> Steps[NDArray[Any]]:
        """As `Model.encode`."""

        def call(model: RemoteModel) -> _Noted[NDArray[Any]]:
            codes, notices = yield from _on_rows(model, model.plan(format, bytes=bytes), rows, columns)
            return tagged(codes, model.stored_id), notices

        return self._on_one_model(call)

    def predict(
        self,
        rows: Rows | DataFrame,
        *,
        columns: Sequence[str] | None = None,
        bytes: int | None = None,
        interval: float | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        explain: bool = False,
    ) -> Steps[Predictions]:
        """As `Model.predict`."""

        def call(model: RemoteModel) -> _Noted[Predictions]:
            plan = model.plan(
                predicts=True,
                bytes=bytes,
                interval=interval,
                top_k=top_k,
                threshold=threshold,
                explain=explain,
            )
            matrix, notices = yield from _on_rows(model, plan, rows, columns)
            return Predictions.of(model, model.from_matrix(plan, matrix)), notices

        return self._on_one_model(call)

    def decode(
        self,
        codes: AnyCodes,
        *,
        model_id: str | None = None,
        interval: float | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
    ) -> Steps[Predictions]:
        """As `Model.decode`. Codes of unknown origin count as those of the first model that it met."""

        def call(model: RemoteModel) -> _Noted[Predictions]:
            plan = model.plan(
                predicts=True, from_codes=True, interval=interval, top_k=top_k, threshold=threshold
            )
            stacked = model.code.stacked(codes_for(model, codes, model_id, self._first_id))
            checked = model.code.read(stacked)
            matrix, _ = yield from model.run_all(plan, stacked if stacked.dtype == np.uint8 else checked)
            return Predictions.of(model, model.from_matrix(plan, matrix)), []

        return self._on_one_model(call)

    def _on_one_model(self, call: Callable[[RemoteModel], _Noted[T]]) -> Steps[T]:
        """If a call fails and its model has been replaced, it starts again, once, with the new model."""
        model = self._known or (yield from self._describe())
        try:
            result, notices = yield from call(model)
        except (DataError, OptionError, WrongModelError):
            if (served := (yield from self._describe())).model_id == model.model_id:
                raise
            result, notices = yield from call(served)
        warn_of(notices, stacklevel=3)
        return result

    def _describe(self) -> Steps[RemoteModel]:
        reply = yield from self._send("GET", "contract", params={"model": self._name} if self._name else None)
        self._known = model = RemoteModel(reply.content, self._send)
        self._first_id = self._first_id or model.stored_id
        return model

    def _send(self, method: str, path: str, **details: Any) -> Steps[httpx.Response]:
        return exchange(self._http.build_request(method, path, **details), self._retries)


def _on_rows(
    model: RemoteModel, plan: Plan, rows: Rows | DataFrame, columns: Sequence[str] | None
) -> _Noted[NDArray[Any]]:
    array, cells = read_rows(rows, columns, model.inputs)
    output, notices = yield from model.run_all(plan, array)
    return output, model.inputs.explained(notices, cells, columns)
