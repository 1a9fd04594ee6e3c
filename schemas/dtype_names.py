"""Dtypes as people and frameworks spell them."""

import re
from typing import Any

from poolserve.kernels.dtypes import DTYPES, SAVED_BFLOAT16, name_of

_FRAME = re.compile(r"(?:<dtype: '|tensor\()?(?:([\w.]+)\.|(?:acl|dt|type)_)?(\w+)(?:'>|\))?", re.IGNORECASE)
_SHORT = {"half": "float16", "single": "float32", "double": "float64", "long": "int64", "bool_": "bool"}
_FLOAT = re.compile(r"(b?)f(?:p|loat)?_?(16|32|64)")
_BY_FRAMEWORK = {"float": "float32", "int": "int32", "short": "int16"}  # to Python and NumPy, these are wider


def dtype_name(dtype: Any) -> str:
    """Of any framework's dtype, or of text such as `fp16` or `torch.float16`. Unknown text is returned as it is."""
    if type(dtype) is str and dtype in DTYPES:
        return dtype
    if not isinstance(dtype, str) and type(dtype).__module__.partition(".")[0] in ("numpy", "builtins"):
        return "bfloat16" if dtype == SAVED_BFLOAT16 else name_of(dtype)
    if len(text := str(dtype)) > 80 or not (found := _FRAME.fullmatch(text.strip())):
        return text
    word = found[2].lower()
    if word in _BY_FRAMEWORK and found[0] != word and found[1] not in ("np", "numpy"):
        return _BY_FRAMEWORK[word]
    if bits := _FLOAT.fullmatch(word):
        return f"{bits[1]}float{bits[2]}"
    return _SHORT.get(word) or (word if word in DTYPES else text)
