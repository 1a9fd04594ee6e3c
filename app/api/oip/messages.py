"""The protocol's JSON objects. Fields that it does not define are ignored, as clients add their own."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, WithJsonSchema, model_validator

from poolserve.core.tensors.elements import MAX_RANK
from poolserve.kernels.dtypes import DTYPES, NUMBERS

VERSION = "1"
DATATYPES = {name: name.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP") for name in (*NUMBERS, "bool")}
NUMPY_DTYPES = {datatype: DTYPES[name].newbyteorder("<") for name, datatype in DATATYPES.items()}

_MOST_PARAMETERS = 64
_Data = Annotated[Any, WithJsonSchema({"type": "array", "items": {}, "description": "Flat in C order, or nested."})]


class TensorMetadata(BaseModel):
    name: str
    datatype: str = Field(json_schema_extra={"enum": list(NUMPY_DTYPES)})
    shape: list[StrictInt] = Field(max_length=MAX_RANK)


class _TensorParameters(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _refuse_other_extensions(cls, parameters: Any) -> Any:
        """Refuse parameters that change what a tensor means, as to ignore them would give a wrong result."""
        for name in ("shared_memory_region", "classification"):
            if isinstance(parameters, dict) and name in parameters:
                raise ValueError(f"{name} belongs to an extension that this server does not have")
        return parameters


class DataParameters(_TensorParameters):
    binary_data_size: StrictInt | None = Field(None, ge=0, description="The data is this many bytes after the JSON.")


class OutputParameters(_TensorParameters):
    binary_data: StrictBool | None = Field(None, description="Overrides the request's `binary_data_output`.")


class Tensor(TensorMetadata):
    parameters: DataParameters | None = None
    data: _Data = None


class RequestedOutput(BaseModel):
    name: Literal["output", "indices"]
    parameters: OutputParameters | None = None


class InferRequest(BaseModel):
    model_config = ConfigDict(
        json_schema_extra={
            "example": {
                "parameters": {"kernel_size": 2},
                "inputs": [{"name": "input", "datatype": "FP32", "shape": [1, 2, 2], "data": [1, 2, 3, 4]}],
            }
        }
    )

    id: str | None = None
    parameters: dict[str, Any] | None = Field(
        None, max_length=_MOST_PARAMETERS, description='The operator\'s, with a tuple as text such as "3,3".'
    )
    inputs: list[Tensor] = Field(max_length=2, description="`input` and, to unpool, `indices`.")
    outputs: list[RequestedOutput] | None = Field(None, max_length=2, description="By default, all that are computed.")


class InferResponse(BaseModel):
    model_name: str
    model_version: str
    id: str = Field(description="The request's, or empty.")
    outputs: list[Tensor]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    properties: dict[str, str] = Field(description="All the `datatypes` and `ranks` that `input` may have.")


class TensorConfig(BaseModel):
    name: str
    data_type: str
    dims: list[int]


class ModelConfig(BaseModel):
    """Triton's model configuration, which `perf_analyzer` asks for."""

    name: str
    platform: str
    max_batch_size: int = Field(0, description="0: the batch is an axis of the tensors like any other.")
    input: list[TensorConfig]
    output: list[TensorConfig]


class Live(BaseModel):
    live: bool = True


class Ready(Live):
    ready: bool = True


class ModelReady(BaseModel):
    name: str
    ready: bool = True
