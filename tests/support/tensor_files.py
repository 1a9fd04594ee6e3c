"""Arrays, and npy and npz files that are whole, forged or damaged."""

import io

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from poolserve.core.tensors import npy
from poolserve.kernels.dtypes import NUMPY_NUMBERS

ARRAYS = arrays.arrays(st.sampled_from(NUMPY_NUMBERS), arrays.array_shapes(min_dims=0, min_side=0, max_dims=5))


def with_header(text, data=b""):
    return npy.MAGIC + b"\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


def claiming(shape, descr="'<f4'", data=b""):
    return with_header(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}", data)


def saved(save=np.savez, **members):
    file = io.BytesIO()
    save(file, **members)
    return file.getvalue()


@st.composite
def damaged(draw, file):
    file = bytearray(file)
    for _ in range(draw(st.integers(1, 4))):
        at = draw(st.integers(0, len(file)))
        new = draw(st.binary(max_size=4) | st.text("(),-'0189e[]{} ", max_size=4).map(str.encode))
        file[at : at + draw(st.sampled_from([len(new), len(new), 0, 3, len(file)]))] = new
    return bytes(file)
