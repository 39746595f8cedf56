"""Tests of the HTTP server."""

import asyncio
import json
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest

from tests.processes import CLI_COMMAND, wait_until
from vibertgrid_d2 import Extractor
from vibertgrid_d2.inference.server import DEFAULT_UPLOAD_TIMEOUT, create_app
from vibertgrid_d2.output_schema import DocumentResult, ErrorResponse, FieldResult

MAX_QUEUE_SIZE = 12
# Detects a hang. It is shorter than the upload timeout, which would otherwise release queue slots during a test.
TEST_TIMEOUT = DEFAULT_UPLOAD_TIMEOUT / 2

MULTIPART_HEADERS = {"Content-Type": "multipart/form-data; boundary=b"}
DOCUMENT_PART_HEADER = b'--b\r\nContent-Disposition: form-data; name="document"; filename="a"\r\n\r\n'
EXPECT_CONTINUE_REQUEST = (
    b"POST /extract HTTP/1.1\r\n"
    b"Host: localhost\r\n"
    b"Content-Length: 99\r\n"
    b"Content-Type: multipart/form-data; boundary=b\r\n"
    b"Expect: 100-continue\r\n"
    b"\r\n"
)


def get_listening_addresses(process):
    return [connection.laddr for connection in process.net_connections() if connection.status == psutil.CONN_LISTEN]


@pytest.fixture
def server_address(exported_directory):
    """The address of a new `vibertgrid serve` process, so that no test inherits occupied queue slots."""
    flags = ["--port", "0", "--max-upload", "2", "--max-queue", str(MAX_QUEUE_SIZE)]
    process = psutil.Popen([*CLI_COMMAND, "serve", exported_directory, *flags], stdout=subprocess.DEVNULL)
    try:
        wait_until(lambda: get_listening_addresses(process))
        yield get_listening_addresses(process)[0]
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def client(server_address):
    # Reusing a connection would race with the server's keep-alive timeout.
    limits = httpx.Limits(max_keepalive_connections=0)
    base_url = f"http://127.0.0.1:{server_address.port}"
    with httpx.Client(base_url=base_url, timeout=120, limits=limits, trust_env=False) as client:
        yield client


def build_form(document_path):
    return {
        "document": (document_path.name, document_path.read_bytes()),
        "words": ("words", document_path.with_suffix(".csv").read_bytes()),
    }


def start_stalled_upload(connection):
    """Send only the headers of a request, and return once it occupies a queue slot."""
    connection.sendall(EXPECT_CONTINUE_REQUEST)
    with connection.makefile("rb") as response:
        # The server sends this status when the application starts to read the body.
        assert response.readline().startswith(b"HTTP/1.1 100")


def test_server_listens_on_loopback_and_reports_its_model_and_fields(server_address, client, exported_directory):
    assert server_address.ip == "127.0.0.1"
    assert client.get("/health").json() == {
        "status": "ok",
        "model": Extractor(exported_directory).model.postprocessor.model_id,
        "fields": ["shop", "date", "total"],
    }


def test_openapi_description_matches_output_schema(client):
    description = client.get("/openapi.json").json()

    assert description["paths"]["/extract"]["post"]["responses"].keys() == {"200", "408", "413", "422", "503"}
    for result_type in (FieldResult, DocumentResult, ErrorResponse):
        schema = description["components"]["schemas"][result_type.__name__]
        assert schema["properties"].keys() == result_type.__annotations__.keys()
        assert set(schema["required"]) == result_type.__required_keys__
    assert client.get("/docs").is_success


def test_all_500_requests_from_16_clients_get_correct_responses_with_retries(client, exported_directory, receipts):
    extractor = Extractor(exported_directory)
    document_paths = sorted(receipts.glob("*.png"))
    expected_results = {path: extractor(path).to_json() | {"file": path.name} for path in document_paths}

    def send_and_verify_request(request_index):
        """Return the status code. Every tenth request uploads a truncated image."""
        path = document_paths[request_index % len(document_paths)]
        is_truncated = request_index % 10 == 0
        form = build_form(path)
        if is_truncated:
            form["document"] = (path.name, path.read_bytes()[:request_index])
        response = client.post("/extract", files=form)
        if response.status_code == 503:
            assert "queue is full" in response.json()["error"]
            assert "Retry-After" in response.headers
            time.sleep(0.05)  # backoff, which only reduces the number of retries
        elif is_truncated:
            assert response.status_code == 422
            assert response.json().keys() == {"file", "error"}
            assert response.json()["file"] == path.name
        else:
            assert response.status_code == 200
            assert response.json() == expected_results[path]
        return response.status_code

    pending_indices = list(range(500))
    with ThreadPoolExecutor(max_workers=16) as executor:
        while pending_indices:
            status_codes = executor.map(send_and_verify_request, pending_indices)
            rejected_indices = [
                index for index, status_code in zip(pending_indices, status_codes, strict=True) if status_code == 503
            ]
            # Each round starts with no request in flight, so the queue must accept at least one.
            assert len(rejected_indices) < len(pending_indices)
            pending_indices = rejected_indices


def test_words_text_field_is_parsed_as_content_and_never_as_path(client, receipts):
    form = build_form(receipts / "r0.png")
    words_path = receipts / "r0.csv"

    def post_with_words_text(words_text):
        return client.post("/extract", files={"document": form["document"]}, data={"words": words_text})

    lone_surrogate_words = json.dumps([{"text": "\ud83d", "box": [10, 10, 90, 30]}])
    assert post_with_words_text(lone_surrogate_words).is_success

    expected_result = client.post("/extract", files=form).json()
    assert post_with_words_text(words_path.read_text()).json() == expected_result

    response = post_with_words_text(str(words_path))
    assert response.status_code == 422
    assert response.json()["error"].startswith("words: no header row")


def test_invalid_form_gets_error_that_names_the_cause(client):
    response = client.post("/extract", content=b"raw")
    assert "document: Field required" in response.json()["error"]

    for extra_part_name in ("document", "word"):
        response = client.post("/extract", files=[("document", b"a"), (extra_part_name, b"b")])
        assert "expected one `document` part" in response.json()["error"]


def test_oversized_upload_gets_413_with_or_without_content_length(client):
    response = client.post("/extract", files={"document": bytes(2_100_000)})
    assert response.status_code == 413

    chunks = [DOCUMENT_PART_HEADER] + [bytes(100_000)] * 21
    chunked_response = client.post("/extract", content=iter(chunks), headers=MULTIPART_HEADERS)
    assert chunked_response.status_code == 413
    assert "2,000,000 bytes" in chunked_response.json()["error"]


def test_full_queue_gets_503_until_clients_disconnect(server_address, client, receipts):
    form = build_form(receipts / "r0.png")

    with ExitStack() as open_connections:
        for _ in range(MAX_QUEUE_SIZE):
            connection = open_connections.enter_context(socket.create_connection(server_address, TEST_TIMEOUT))
            start_stalled_upload(connection)
        response = client.post("/extract", files=form)
        assert response.status_code == 503
        assert "queue is full" in response.json()["error"]
        assert "Retry-After" in response.headers
        assert client.get("/health").is_success

    wait_until(lambda: client.post("/extract", files=form).is_success, TEST_TIMEOUT)


def test_stalled_upload_gets_408_and_releases_its_queue_slot(exported_directory, receipts):
    extractor = Extractor(exported_directory)
    app = create_app(extractor, max_upload_bytes=2_000_000, max_queue_size=1, upload_timeout=0.05)
    document_path = receipts / "r0.png"

    async def generate_stalled_body():
        yield DOCUMENT_PART_HEADER
        await asyncio.Event().wait()

    async def send_requests():
        # This transport delivers a complete body without suspending, so only a stalled upload can time out.
        transport = httpx.ASGITransport(app)
        async with (
            asyncio.timeout(TEST_TIMEOUT),
            httpx.AsyncClient(transport=transport, base_url="http://app") as client,
        ):
            stalled_response = await client.post("/extract", content=generate_stalled_body(), headers=MULTIPART_HEADERS)
            next_response = await client.post("/extract", files=build_form(document_path))
        return stalled_response, next_response

    stalled_response, next_response = asyncio.run(send_requests())

    assert stalled_response.status_code == 408
    assert stalled_response.json() == {"error": "the upload timed out after 0.05 seconds"}
    assert next_response.status_code == 200
    assert next_response.json() == extractor(document_path).to_json() | {"file": document_path.name}
