"""Numbers in a text file, as spreadsheets and `np.savetxt` write them."""

import re
import reprlib

from poolserve.core.tensors.elements import Piece, TensorError

_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_INTEGER = re.compile(r"[+-]?[0-9]{1,20}")


def read_rows(content: Piece) -> list[list[int | float]]:
    """Return the numbers of each line. Commas, semicolons or white space separate them, and `#` starts a comment."""
    rows = []
    lines = bytes(content).decode("utf-8-sig", "replace").splitlines()
    for number, line in enumerate(lines, 1):
        text = line.partition("#")[0].strip()
        if "," in text and (";" in text or "\t" in text):
            raise TensorError(f"line {number} mixes commas with another separator; write decimals with a point")
        if text:
            words = _SEPARATOR.split(text.removesuffix(","))
            rows.append([_number(word, number) for word in words])
    if not rows:
        raise TensorError("it holds no numbers")
    return rows


def _number(word: str, line: int) -> int | float:
    if _INTEGER.fullmatch(word):
        return int(word)
    try:
        return float(word)
    except ValueError:
        raise TensorError(f"line {line} holds {reprlib.repr(word)}, but a table may hold only numbers") from None
