"""Max and average pooling, exactly as PyTorch, MindSpore, Ascend, ONNX, TensorFlow and Keras define it.

y = poolserve.pool("torch.nn.MaxPool2d", x, kernel_size=3, stride=2)
"""

import importlib
from typing import TYPE_CHECKING, Any

from poolserve.kernels import forking

if TYPE_CHECKING:
    from poolserve.app.core.functions import backward, compare, describe, operators, pool, translate, validate
    from poolserve.app.core.models.checking import check
    from poolserve.schemas.call import LayerWarning
    from poolserve.schemas.layers.names import UnknownOperator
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
    "check": "app.core.models.checking",
    "LayerWarning": "schemas.call",
    "RuleError": "schemas.operator.rules",
    "UnknownOperator": "schemas.layers.names",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Names are imported at their first use, so that the command line and the client load only what they need."""
        if name not in __all__:
            raise AttributeError(f"module 'poolserve' has no attribute {name!r}")
        with forking.postponed():
            module = importlib.import_module(f"poolserve.{_ELSEWHERE.get(name, 'app.core.functions')}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return __all__
