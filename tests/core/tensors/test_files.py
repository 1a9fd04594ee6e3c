"""NumPy's npy and npz files."""

import contextlib
import gc
import io
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib import format as numpy_format
from numpy.testing import assert_array_equal

from poolserve.core.tensors import npy, npz
from poolserve.core.tensors.elements import TensorError
from tests.support.messages import from_npy, to_npy
from tests.support.tensor_files import ARRAYS, claiming, damaged, saved, with_header

X = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)


def read_npz(file):
    archive = npz.Archive(file)
    return {name: archive.read(name) for name in archive.names}


@given(ARRAYS, st.sampled_from([(1, 0), (2, 0), (3, 0)]), st.sampled_from("<>"), st.sampled_from("CF"))
def test_npy_reads_whatever_numpy_writes(x, version, byte_order, order):
    file = io.BytesIO()
    numpy_format.write_array(file, x.astype(x.dtype.newbyteorder(byte_order), order), version)
    assert_array_equal(npy.read(file.getvalue()).astype(x.dtype), x, strict=True)


@given(ARRAYS)
def test_npy_is_written_as_numpy_writes_it(x):
    assert b"".join(npy.write(x)) == to_npy(x)


@given(ARRAYS, ARRAYS)
def test_numpy_reads_the_npz(output, indices):
    file = b"".join(npz.write({"output": output, "indices": indices}))
    assert zipfile.ZipFile(io.BytesIO(file)).testzip() is None
    for loaded in (from_npy(file), read_npz(file)):
        assert_array_equal(loaded["output"], output, strict=True)
        assert_array_equal(loaded["indices"], indices, strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_reads_whatever_numpy_writes(save):
    large = np.random.default_rng(0).integers(0, 2**62, 200_000)
    members = read_npz(saved(save, input=X, indices=large))
    assert_array_equal(members["input"], X, strict=True)
    assert_array_equal(members["indices"], large, strict=True)


def test_nothing_is_copied():
    for file, read in [(to_npy(X), npy.read), (saved(x=X), lambda file: read_npz(file)["x"])]:
        assert np.shares_memory(read(file), np.frombuffer(file, np.uint8))
    for pieces in (npy.write(X), npz.write({"x": X})):
        assert np.shares_memory(np.asarray(pieces[1]), X)


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (to_npy(X)[:-1], "cut short.*needs 96 bytes, but 95"),
        (to_npy(X) + b"\n", "too long"),
        (to_npy(X)[:40], "cut short within its header"),
        (to_npy(X).replace(b"\0", b""), "--data-binary"),
        (to_npy(np.array([{}])), "dtype object"),
        (to_npy(np.array(["a"])), "dtype str"),
        (to_npy(np.zeros(1, [("a", "f4")])), "dtype structured"),
        (claiming((2**20, 2**20)), "cut short"),
        (claiming((0, 2**62, 2**62)), "too large"),
        (claiming((-1, 1), data=bytes(4)), "negative"),
        (claiming((True,), data=bytes(4)), "integers"),
        (claiming((1,) * 70, data=bytes(4)), "70 axes"),
        (claiming((1,), "('<f4', (2,))", bytes(8)), "dtype"),
        (with_header("(" * 3000), "readable"),
        (npy.MAGIC + b"\x02\x00\xff\xff\xff\xff", "claims"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_npy_names_its_cause(file, cause):
    with pytest.raises(TensorError, match=cause):
        npy.read(file)


def test_npz_checks_its_checksums():
    with pytest.raises(TensorError, match="damaged"):
        read_npz(saved(x=X).replace(X.tobytes(), (X + 1).tobytes()))


@given(damaged(to_npy(X)))
def test_a_damaged_npy_is_refused_or_read_as_numpy_reads_it(file):
    with contextlib.suppress(TensorError):
        assert_array_equal(npy.read(file), from_npy(file), strict=True)


@given(damaged(saved(x=X)) | damaged(saved(np.savez_compressed, x=X)))
def test_a_damaged_npz_is_refused_or_unchanged(file):
    with contextlib.suppress(TensorError):
        for array in read_npz(file).values():
            assert_array_equal(array, X, strict=True)


def test_threads_may_read_headers_while_the_collector_switches_between_them():
    """Python 3.11.7's parser fails if a thread at another depth of calls uses it meanwhile."""

    def read_shape(size, depth):
        return read_shape(size, depth - 1) if depth else npy.read(to_npy(np.zeros((size, 0, 77), "int8"))).shape

    def let_others_run(*_):
        time.sleep(1e-5)

    thresholds = gc.get_threshold()
    gc.callbacks.append(let_others_run)
    gc.set_threshold(5, 10**6, 10**6)
    try:
        with ThreadPoolExecutor(4) as threads:
            shapes = list(threads.map(read_shape, range(100), [size % 7 for size in range(100)]))
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(let_others_run)
    assert shapes == [(size, 0, 77) for size in range(100)]


@pytest.mark.parametrize(
    ("members", "wanted", "roles"),
    [
        (["any"], "grad_output", {"grad_output": "any"}),
        (["output", "indices"], "input", {"input": "output", "indices": "indices"}),
        (["output", "indices"], "observed", {"observed": "output", "observed_indices": "indices"}),
        (["output", "indices"], "observed_indices", {"observed_indices": "indices"}),
        (["input", "grad_output"], "input", {"input": "input", "grad_output": "grad_output"}),
        (["input", "grad_output"], "grad_output", {"grad_output": "grad_output"}),
    ],
)
def test_the_members_of_an_npz_get_their_roles(members, wanted, roles):
    archive = npz.Archive(saved(**dict.fromkeys(members, X)))
    assert archive.roles(wanted) == roles


@pytest.mark.parametrize("members", [[], ["a", "b"], ["input", "output"], ["observed", "grad_output"]])
def test_an_npz_whose_roles_are_unclear_is_refused(members):
    archive = npz.Archive(saved(**dict.fromkeys(members, X)))
    with pytest.raises(TensorError, match="must hold one array"):
        archive.roles("input")


def test_each_member_of_a_written_npz_is_aligned():
    file = np.frombuffer(b"".join(npz.write({"output": X[..., :1], "indices": X})), np.uint8)
    offsets = [array.ctypes.data - file.ctypes.data for array in read_npz(file.data).values()]
    assert [offset % 64 for offset in offsets] == [0, 0]


def test_an_npz_with_hundreds_of_members_is_refused_before_they_are_listed():
    file = b"".join(npz.write({f"member{number}": X for number in range(400)}))
    with pytest.raises(TensorError, match="damaged"):
        npz.Archive(file)
