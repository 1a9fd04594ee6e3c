"""Read a dtype as people and frameworks spell it."""

import re
from typing import cast

from numpy.typing import DTypeLike

from poolserve.kernels.dtypes import DTYPES, SAVED_BFLOAT16, name_of

_LONGEST_SPELLING = 80
_SPELLING = re.compile(
    r"""
    (?: <dtype:\ ' | tensor\( )?                      # as TensorFlow and ONNX Runtime print it
    (?: (?P<module>[\w.]+)\. | (?:acl|dt|type)_ )?    # torch.half, ACL_FLOAT16
    (?P<word>\w+)
    (?: '> | \) )?
    """,
    re.IGNORECASE | re.VERBOSE,
)
_FLOAT = re.compile(r"(?P<brain>b?)f(?:p|loat)?_?(?P<bits>16|32|64)")  # f16, fp32, bf16, float_64
_SYNONYMS = {"half": "float16", "single": "float32", "double": "float64", "long": "int64", "bool_": "bool"}
# What these words mean to the frameworks. Python and NumPy read `float` and `int` as 64 bits.
_C_TYPES = {"float": "float32", "int": "int32", "short": "int16"}


def dtype_name(dtype: object) -> str:
    """Return poolserve's name for any framework's dtype, or for text such as `fp16` or `torch.half`.

    Text that is unknown or ambiguous, such as a bare `float`, is returned as it is, for the rules to refuse.
    """
    if isinstance(dtype, str):
        return _read_text(str(dtype))
    package = type(dtype).__module__.partition(".")[0]
    if package not in ("numpy", "builtins"):
        return _read_text(str(dtype))
    if dtype == SAVED_BFLOAT16:
        return "bfloat16"
    return name_of(cast(DTypeLike, dtype))


def _read_text(text: str) -> str:
    if text in DTYPES or len(text) > _LONGEST_SPELLING:
        return text
    spelling = _SPELLING.fullmatch(text.strip())
    if not spelling:
        return text
    word = spelling["word"].lower()
    if word in DTYPES:
        return word
    if word in _C_TYPES:
        could_be_python = spelling[0] == word or spelling["module"] in ("np", "numpy")
        return text if could_be_python else _C_TYPES[word]
    if parts := _FLOAT.fullmatch(word):
        return f"{parts['brain']}float{parts['bits']}"
    return _SYNONYMS.get(word, text)
