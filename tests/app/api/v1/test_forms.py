import base64
import gzip
import json
import zlib
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from poolserve.app.api.v1 import multipart
from poolserve.core.tensors import documents
from tests.app.wire import halved, in_chunks, problem
from tests.support.messages import HALVE, POOL, from_npy, tensor, to_npy
from tests.support.tensor_files import claiming, damaged, saved

X = tensor()
UNPOOL = "/v1/pool/torch.nn.MaxUnpool2d?kernel_size=2"
GZIP = {"content-encoding": "gzip"}
MULTIPART = {"content-type": "multipart/form-data; boundary=cut"}


def as_json(form, **tensors):
    return b"".join(documents.write(tensors, form)[1])


def as_multipart(**parts):
    opening = b'--cut\r\nContent-Disposition: form-data; name="%b"\r\n\r\n'
    return b"".join(opening % name.encode() + content + b"\r\n" for name, content in parts.items()) + b"--cut--\r\n"


def output_of(reply):
    assert reply.status_code == 200, reply.text
    if reply.headers["content-type"] == "application/json":
        return documents.read_tensor(reply.json()["output"])
    return from_npy(reply.content)


FORMS = {
    "npy": lambda x: {"content": to_npy(x)},
    "npy called JSON": lambda x: {"content": to_npy(x), "headers": {"content-type": "application/json"}},
    "big-endian": lambda x: {"content": to_npy(x.astype(">f4"))},
    "Fortran": lambda x: {"content": to_npy(np.asfortranarray(x.astype(">f4")))},
    "odd header length": lambda x: {"content": claiming(x.shape, "'<f4' ", x.tobytes())},
    "chunked": lambda x: {"content": in_chunks(to_npy(x))},
    "chunked Fortran": lambda x: {"content": in_chunks(to_npy(np.asfortranarray(x)))},
    "gzip": lambda x: {"content": gzip.compress(to_npy(x), 1), "headers": GZIP},
    "deflate": lambda x: {"content": zlib.compress(to_npy(x), 1), "headers": {"content-encoding": "deflate"}},
    "joined gzip": lambda x: {"content": (gzip.compress(each, 1) for each in in_chunks(to_npy(x))), "headers": GZIP},
    "npz": lambda x: {"content": saved(x=x)},
    "compressed npz": lambda x: {"content": saved(np.savez_compressed, input=np.asfortranarray(x))},
    "multipart": lambda x: {"files": {"input": ("x.npy", to_npy(x))}, "data": {"stride": "2", "padding": ""}},
    "chunked multipart": lambda x: {"content": in_chunks(as_multipart(input=to_npy(x))), "headers": MULTIPART},
    "b64": lambda x: {"content": as_json("b64", input=x)},
    "b64 with a mark": lambda x: {"content": b"\xef\xbb\xbf" + as_json("b64", input=x)},
    "b64 gzip": lambda x: {"content": gzip.compress(as_json("b64", input=x), 1), "headers": GZIP},
    "npy in JSON": lambda x: {"json": {"input": {"npy": base64.encodebytes(to_npy(x.astype(">f4"))).decode()}}},
    "data": lambda x: {"content": as_json("data", input=x)},
}


@pytest.mark.parametrize("x", [X, tensor(1, 5, 30, 42), tensor(1, 3, 420, 434)], ids=["tiny", "small", "large"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_result(server, form, x):
    assert_array_equal(output_of(server.http.post(HALVE, **FORMS[form](x))), halved(x), strict=True)


@pytest.mark.parametrize("text", ["2", "2,2", "(2, 2)", "[2,2]", "2&kernel_size=2", "2&stride=None&ceil_mode=False"])
def test_parameters_as_people_type_them(server, text):
    assert_array_equal(output_of(server.http.post(f"{POOL}?kernel_size={text}", content=to_npy(X))), halved(X))


def test_the_plan_cache_tells_types_apart(server):
    body = json.loads(as_json("b64", input=X))
    replies = [server.http.post(POOL, json=body | {"params": {"kernel_size": size}}) for size in (1, True, 1.0)]
    assert [reply.status_code for reply in replies] == [200, 422, 422]


def test_an_empty_batch(server):
    assert output_of(server.http.post(HALVE, content=to_npy(X[:0]))).shape == (0, 2, 3, 4)


def test_a_dtype_is_cast_only_on_request(server):
    url = "/v1/pool/ascend.Pooling?kernel_size=2&stride=2"
    detail = problem(server.http.post(url, content=to_npy(X)), 422)
    assert "?cast=float16" in detail
    reply = server.http.post(f"{url}&cast=float16", content=to_npy(X))
    assert_array_equal(output_of(reply), halved(X.astype(np.float16)), strict=True)


@pytest.mark.parametrize("form", ["npz", "multipart", "b64", "data", "the reply of max pooling"])
def test_unpooling_takes_a_second_tensor(server, form):
    pooled = server.http.post(f"{HALVE}&return_indices=true", content=to_npy(X)).content
    x = from_npy(pooled)["output"]
    indices = from_npy(pooled)["indices"].astype(np.int32)
    bodies = {
        "npz": {"content": saved(input=x, indices=indices)},
        "multipart": {"files": {"input": to_npy(x), "indices": to_npy(indices)}},
        "the reply of max pooling": {"content": pooled},
    }
    reply = server.http.post(UNPOOL, **(bodies.get(form) or {"content": as_json(form, input=x, indices=indices)}))
    assert_array_equal(output_of(reply), np.where(x.repeat(2, 2).repeat(2, 3) == X, X, 0))


LARGE = to_npy(np.asfortranarray(tensor(1, 3, 420, 434)))
BAD = [
    (HALVE, {"content": b""}, 400, "empty"),
    (HALVE, {"content": b"1,2\n3,4\n"}, 400, "not an npy"),
    (HALVE, {"content": to_npy(X)[:-1]}, 400, "cut short"),
    (HALVE, {"content": to_npy(X) + b"\n"}, 400, "too long"),
    (HALVE, {"content": [LARGE[:-1]]}, 400, "cut short"),
    (HALVE, {"content": [LARGE, b"\n"]}, 400, "too long"),
    (HALVE, {"content": claiming((1, 1, 10**6, 10**6))}, 400, "cut short"),
    (HALVE, {"content": [claiming((1, 1, 10**6, 10**6)), bytes(10**6)]}, 413, "max_body_bytes"),
    (HALVE, {"content": to_npy(np.array([{}]))}, 400, "object"),
    (HALVE, {"content": to_npy(X.astype(np.complex64))}, 422, "complex64"),
    (HALVE, {"content": gzip.compress(to_npy(X))}, 400, "Content-Encoding"),
    (HALVE, {"content": gzip.compress(to_npy(X))[:-4], "headers": GZIP}, 400, "cut short"),
    (HALVE, {"content": to_npy(X), "headers": GZIP}, 400, "not compressed"),
    (HALVE, {"content": to_npy(X), "headers": {"content-encoding": "br"}}, 415, "gzip"),
    (HALVE, {"content": saved(a=X, b=X)}, 400, "one array and at most indices"),
    (HALVE, {"content": saved(input=X)[:-30]}, 400, "npz"),
    (HALVE, {"content": as_multipart(input=to_npy(X))[:-9], "headers": MULTIPART}, 400, "cut short"),
    (HALVE, {"files": {"file": to_npy(X)}}, 400, "'file'"),
    (HALVE, {"files": [("input", to_npy(X))] * 2}, 400, "twice"),
    (HALVE, {"files": {"input": to_npy(X)}, "data": {"kernel_size": "3"}}, 422, "twice"),
    (HALVE, {"content": b'{"input": '}, 400, "not valid JSON"),
    (HALVE, {"json": {"params": {}}}, 400, "no tensor named input"),
    (HALVE, {"json": {"input": {"dtype": "int8", "data": [[1], []]}}}, 400, "ragged"),
    (HALVE, {"json": {"input": {}, "kernel_size": 2}}, 400, "a list of numbers"),
    (f"{POOL}?kernel_sise=2", {"content": to_npy(X)}, 422, "kernel_size"),
    (f"{HALVE}&ceil_mode", {"content": to_npy(X)}, 422, "NAME=VALUE"),
    (f"{HALVE}&cast=float", {"content": to_npy(X)}, 422, "float16"),
    (f"{HALVE}&cast=uint8", {"content": to_npy(X)}, 422, "does not fit uint8"),
    (f"{HALVE}&device=cuda:9", {"content": to_npy(X)}, 422, "auto, cpu"),
    (HALVE, {"content": saved(input=X, indices=X.astype(int))}, 422, "takes no indices"),
    (UNPOOL, {"content": to_npy(X)}, 422, "needs the tensor indices"),
    (UNPOOL, {"content": saved(input=X, indices=X)}, 422, "integers"),
    (UNPOOL, {"content": saved(input=X, indices=np.zeros(3, int))}, 422, "shape"),
    (UNPOOL, {"content": saved(input=X, indices=np.full(X.shape, 192))}, 422, "0 to 191"),
    (UNPOOL, {"content": saved(input=X, indices=np.full(X.shape, 2**64 - 1))}, 422, "does not fit"),
    ("/v1/pool/torch.nn.MaxPol2d", {"content": to_npy(X)}, 404, "torch.nn.MaxPool2d"),
]


@pytest.mark.parametrize(("url", "body", "status", "cause"), BAD, ids=[case[-1] for case in BAD])
def test_bad_input_names_its_cause(server, url, body, status, cause):
    assert cause in problem(server.http.post(url, **body), status)


@given(damaged(as_multipart(stride=b"2", input=to_npy(X[..., :2, :2]))))
def test_a_damaged_form_is_no_server_error(server, body):
    assert server.http.post(HALVE, content=body, headers=MULTIPART).status_code in (200, 400, 422)


NAMES = st.sampled_from(["kernel_size", "stride", "padding", "dilation", "ceil_mode", "device", "cast", "%00", "%ff"])
WORDS = st.sampled_from([*"0123-+,.e()[]=&%", "None", "true", "nan", "9" * 30, "%20", "%E2%82", "%D9%A3", "%0A"])


@given(st.lists(st.tuples(NAMES, st.lists(WORDS, max_size=6).map("".join)).map("=".join), max_size=4).map("&".join))
def test_an_odd_query_is_no_server_error(server, query):
    assert server.http.post(f"{POOL}?{query}", content=to_npy(X)).status_code in (200, 413, 422)


@pytest.mark.parametrize("dtype", ["bool", "int8", "complex64"])
def test_a_cast_is_advised_only_if_it_works(server, dtype):
    url = "/v1/pool/ascend.Pooling?kernel_size=2"
    body = to_npy(X.astype(dtype))
    advised = "?cast=float16" in problem(server.http.post(url, content=body), 422)
    assert advised == server.http.post(f"{url}&cast=float16", content=body).is_success


@pytest.mark.parametrize("role", ["input", "indices"])
def test_an_npz_without_arrays_is_refused(server, role):
    empty_with_a_members_start = saved(x=X)[:40] + saved()
    for content in saved(), empty_with_a_members_start:
        assert "no array" in problem(server.http.post(UNPOOL, files={"input": to_npy(X), role: content}), 400)
        assert "no array" in problem(server.http.post(HALVE, content=content), 400)


def test_max_poolings_npz_serves_as_a_forms_input_its_indices_or_both(server):
    pooled = server.http.post(f"{HALVE}&return_indices=true", content=to_npy(X)).content
    expected = output_of(server.http.post(UNPOOL, content=pooled))
    doubled = to_npy(2 * halved(X))
    for files, factor in [
        ([("input", pooled)], 1),
        ([("input", pooled), ("indices", pooled)], 1),
        ([("input", doubled), ("indices", pooled)], 2),
        ([("indices", pooled), ("input", doubled)], 2),
    ]:
        assert_array_equal(output_of(server.http.post(UNPOOL, files=files)), factor * expected)


def test_an_npz_with_thousands_of_members_is_not_listed(server):
    problem(server.http.post(HALVE, content=saved(**{f"x{n}": X[0, 0, 0] for n in range(2000)})), 400)


def test_a_header_from_python_2_is_read_and_leaves_the_log_alone(server):
    for shape in "(1L, 2L, 6L, 8L)", "(1, 2, 6, 8if 1 else 8)", r"'\d'":
        reply = server.http.post(HALVE, content=claiming(shape, data=X.tobytes()))
        assert_array_equal(output_of(reply), halved(X)) if "L" in shape else problem(reply, 400)
    assert {json.loads(line)["level"] for line in server.log().splitlines()} <= {"info", "warning"}
    assert "additional header parsing" not in server.log()


@given(
    st.lists(st.lists(st.sampled_from([b"\r\n", b"--", b"cu", b"x" * 31])).map(b"".join), max_size=5),
    st.integers(1, 80),
)
def test_a_forms_parts_come_out_whole_wherever_its_steps_end(contents, step):
    parts = {f"p{number}": content for number, content in enumerate(contents)} | {"last": b"1"}
    body = memoryview(bytearray(b"a preamble\r\n" + as_multipart(**parts) + b"an epilogue"))
    with mock.patch.object(multipart, "_STEP", step):
        assert dict(multipart.split(body, MULTIPART["content-type"].encode())) == parts
