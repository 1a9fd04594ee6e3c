"""Max and average pooling, exactly as PyTorch, MindSpore, Ascend, ONNX, TensorFlow and Keras define it.

y = poolserve.pool("torch.nn.MaxPool2d", x, kernel_size=3, stride=2)
"""

import importlib
from typing import TYPE_CHECKING, Any

from poolserve.kernels import forking

if TYPE_CHECKING:
    from poolserve.core.call import LayerWarning
    from poolserve.core.functions import backward, describe, operators, pool, validate
    from poolserve.porting.functions import compare, translate
    from poolserve.porting.models.checking import check
    from poolserve.schemas.names import UnknownOperator
    from poolserve.schemas.operator.rules import RuleError

__all__ = [
    "LayerWarning",
    "RuleError",
    "UnknownOperator",
    "backward",
    "check",
    "compare",
    "describe",
    "operators",
    "pool",
    "translate",
    "validate",
]
_ELSEWHERE = {
    "check": "porting.models.checking",
    "compare": "porting.functions",
    "translate": "porting.functions",
    "LayerWarning": "core.call",
    "RuleError": "schemas.operator.rules",
    "UnknownOperator": "schemas.names",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Names are imported at their first use, so that the command line and the client load only what they need."""
        if name not in __all__:
            raise AttributeError(f"module 'poolserve' has no attribute {name!r}")
        with forking.postponed():
            module = importlib.import_module(f"poolserve.{_ELSEWHERE.get(name, 'core.functions')}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return __all__
