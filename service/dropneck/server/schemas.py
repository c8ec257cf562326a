"""The bodies of the inference routes, for the OpenAPI document. The readers in `wire` enforce them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from dropneck.model.codes import CodeFormat
from dropneck.model.heads import Label
from dropneck.model.preprocessing import Notice
from dropneck.server.failures import STATUSES
from dropneck.server.wire.fields import MOST_COLUMNS
from dropneck.server.wire.v2_tensors import DATATYPES

_Packed = Annotated[str, Field(json_schema_extra={"contentEncoding": "base64"})]
_Codes = Annotated[list[list[float]] | list[_Packed], Field(min_length=1)]


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Request(_Closed):
    model: str | None = Field(None, description="Optional if one model is served, or `model_id` picks it.")
    format: CodeFormat | None = Field(None, description="For /encode: `float` (default), or base64 bytes.")
    bytes: int | None = Field(None, ge=1, description="One of a nested model's widths. Default: the widest.")
    columns: list[str] | None = Field(
        None, min_length=1, max_length=MOST_COLUMNS, description="What a list row holds, if not every column."
    )
    warnings: Any = Field(None, description="Ignored, so that a reply of /encode is a request for /predict.")


class RowsRequest(_Request):
    model_id: str | None = Field(None, description="Answer only with this very model.")
    inputs: list[dict[str, Any] | list[Any]] = Field(
        min_length=1,
        description="Rows: objects with the kept columns, or lists of all the input columns in order.",
    )


class CodesRequest(_Request):
    model_id: str = Field(description="The one that /encode returned with these codes.")
    codes: _Codes


class _Reply(_Closed):
    model: str
    model_id: str
    warnings: list[Notice] = Field([], description="Present only if there are any.")


class EncodeReply(_Reply):
    codes: _Codes


class PredictReply(_Reply):
    predictions: list[Label]
    classes: list[Label] = Field([], description="Absent for regression.")
    probabilities: list[list[float]] = Field([], description="In the order of `classes`.")


class ErrorDetails(_Closed):
    code: str = Field(json_schema_extra={"enum": [code for _, code in STATUSES.values()]})
    message: str
    row: int = Field(0, description="From 0. Present only if one row is at fault.")
    column: str = Field("", description="Present only if one column is at fault.")


class ErrorReply(_Closed):
    error: ErrorDetails


class V2Error(_Closed):
    error: str


class V2InputParameters(BaseModel):
    binary_data_size: int | None = Field(None, ge=0, description="Bytes of this tensor after the JSON.")


class V2Input(BaseModel):
    name: str = Field(description="`inputs`, `kept`, `codes`, `packed`, or the name of a column.")
    shape: list[Annotated[int, Field(ge=1)]] = Field(min_length=1, max_length=8)
    datatype: str = Field(json_schema_extra={"enum": [*DATATYPES]})
    parameters: V2InputParameters | None = None
    data: Any = Field(None, description="A flat or nested list, unless the tensor is sent as binary.")


class V2OutputParameters(BaseModel):
    binary_data: bool | None = None


class V2RequestedOutput(BaseModel):
    name: Literal["codes", "packed", "predictions", "probabilities"]
    parameters: V2OutputParameters | None = None


class V2Parameters(BaseModel):
    model_id: str | None = Field(None, description="Needed with codes, unless the path has the version.")
    bytes: int | None = Field(None, ge=1, description="One of a nested model's widths.")
    binary_data_output: bool = False


class V2Request(BaseModel):
    id: str | None = None
    parameters: V2Parameters | None = None
    inputs: list[V2Input] = Field(min_length=1)
    outputs: list[V2RequestedOutput] | None = Field(None, description="Default: all that the model has.")


class V2Output(_Closed):
    name: str
    datatype: str
    shape: list[int]
    data: list[Label]


class V2Reply(_Closed):
    model_name: str
    model_version: str = Field(description="The `model_id`.")
    id: str
    parameters: dict[Literal["warning_count"], int]
    outputs: list[V2Output]
