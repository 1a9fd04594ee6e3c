"""A pooling node of an ONNX model: a layer, and what else its port and a target's objections depend on."""

from dataclasses import dataclass

from poolserve.porting.models.reader import FoundLayer

# Exporters write global pooling as one of these nodes over every axis after the channels. Each has its operator.
GLOBAL_REDUCTIONS = {"ReduceMean": "onnx.GlobalAveragePool", "ReduceMax": "onnx.GlobalMaxPool"}


@dataclass(kw_only=True)
class NodeLayer(FoundLayer):
    position: int  # among all nodes of the model
    opset: int
    has_fixed_batch: bool = False  # otherwise the input's first size only stands for any
    has_unread_output: bool = False  # a MaxPool node lists its indices, but nothing uses them

    @property
    def key(self) -> str:
        return f"{super().key} {self.has_fixed_batch} {self.has_unread_output}"

    @property
    def is_reduction(self) -> bool:
        """Whether the node is a plain reduction, to which a target's limits on pooling do not apply."""
        return self.op_type in GLOBAL_REDUCTIONS
