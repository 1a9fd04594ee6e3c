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
    from poolserve.schemas.messages.comparison import Comparison
    from poolserve.schemas.messages.findings import Report
    from poolserve.schemas.messages.translation import Translation
    from poolserve.schemas.messages.validation import Verdict
    from poolserve.schemas.names import UnknownOperator
    from poolserve.schemas.operator.rules import RuleError

__all__ = [
    "Comparison",
    "LayerWarning",
    "Report",
    "RuleError",
    "Translation",
    "UnknownOperator",
    "Verdict",
    "backward",
    "check",
    "compare",
    "describe",
    "operators",
    "pool",
    "translate",
    "validate",
]
# Names are imported at their first use, so that the command line and the client load only what they need.
_MODULE_OF = {
    "Comparison": "schemas.messages.comparison",
    "LayerWarning": "core.call",
    "Report": "schemas.messages.findings",
    "RuleError": "schemas.operator.rules",
    "Translation": "schemas.messages.translation",
    "UnknownOperator": "schemas.names",
    "Verdict": "schemas.messages.validation",
    "backward": "core.functions",
    "check": "porting.models.checking",
    "compare": "porting.functions",
    "describe": "core.functions",
    "operators": "core.functions",
    "pool": "core.functions",
    "translate": "porting.functions",
    "validate": "core.functions",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        """Import a public name, and keep it so that Python does not ask again."""
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'poolserve' has no attribute {name!r}")
        with forking.postponed():
            module = importlib.import_module(f"poolserve.{_MODULE_OF[name]}")
        return globals().setdefault(name, getattr(module, name))

    def __dir__() -> list[str]:
        return __all__
