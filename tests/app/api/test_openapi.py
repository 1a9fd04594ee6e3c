import re
import subprocess
import sys

import pytest

from poolserve.schemas import MENU


@pytest.fixture(scope="module")
def document(server):
    return server.http.get("/openapi.json").json()


def example(document, path):
    return document["paths"][path]["post"]["requestBody"]["content"]["application/json"]["example"]


@pytest.mark.parametrize("name", MENU)
def test_each_operators_examples_work(server, document, name):
    pooled, verdict = (
        server.http.post(path, json=example(document, path)).raise_for_status().json()
        for path in (f"/v1/pool/{name}", f"/v1/validate/{name}")
    )
    assert verdict["valid"]
    assert pooled["output"]["shape"] == verdict["output"]["shape"]


def test_the_translation_example_works(server, document):
    assert server.http.post("/v1/translate", json=example(document, "/v1/translate")).json()["verdict"] == "exact"


def test_the_document_is_whole_and_shows_bounds_and_the_key(server, document):
    text = server.http.get("/openapi.json").text
    assert set(re.findall(r'"#/components/schemas/([^"]+)"', text)) <= set(document["components"]["schemas"])
    operation = document["paths"]["/v1/pool/ascend.Pooling"]["post"]
    link = operation["requestBody"]["content"]["application/json"]["schema"]["properties"]["params"]["$ref"]
    assert "'maximum': 63" in str(document["components"]["schemas"][link.split("/")[-1]]["properties"]["stride"])
    assert {"key": []} in operation["security"]
    assert document["paths"]["/health/ready"]["get"]["security"] == []


@pytest.mark.parametrize(
    ("path", "method", "errors"),
    [
        ("/v1/pool/onnx.MaxPool", "post", "400 401 413 422 4XX 503"),
        ("/v1/operators/{operator}", "get", "401 404 4XX 503"),
        ("/health/live", "get", "4XX 503"),
    ],
)
def test_each_path_lists_the_errors_that_it_can_give(document, path, method, errors):
    responses = document["paths"][path][method]["responses"]
    assert list(responses) == ["200", *errors.split()]
    assert {responses[code]["$ref"].split("/")[-1] for code in errors.split()} <= set(
        document["components"]["responses"]
    )


def test_the_docs_page_loads_nothing_from_outside(server):
    page = server.http.get("/docs").text
    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert "//" not in page
    assert [server.http.get(link).status_code for link in links] == [200] * 4


def test_schemathesis_finds_no_500_and_no_reply_outside_the_schema(server, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    paths = r"ascend\.Pooling|onnx\.MaxUnpool|^/(?!v1/pool|v1/validate)"
    options = [
        "--checks",
        checks,
        "--include-path-regex",
        paths,
        "--phases",
        "examples,fuzzing",
        "-n",
        "4",
        "--seed",
        "0",
    ]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", *options]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    assert re.search(r"\d\d+ generated", run.stdout)
