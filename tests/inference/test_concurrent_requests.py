"""Tests of scheduling, cancellation and worker crashes in the HTTP service."""

import asyncio
import io
import os
import signal
from collections import Counter
from contextlib import closing
from pathlib import Path
from threading import Barrier, Event, Thread
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from PIL import Image

from tests.processes import find_reader_process, has_exited, wait_until
from vibertgrid_d2 import Extractor
from vibertgrid_d2.inference.scheduler import MAX_SHORT_PAGE_COUNT, MIN_GENERAL_SLOT_COUNT, ExtractionScheduler
from vibertgrid_d2.inference.server import create_app
from vibertgrid_d2.utils import env

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures/format_1"
RECEIPT_FORM = {
    "document": (FIXTURE_DIRECTORY / "documents/r2000.png").read_bytes(),
    "words": (FIXTURE_DIRECTORY / "documents/r2000.csv").read_bytes(),
}
BLOCKING_FORM = {"document": b"block"}
TEST_TIMEOUT = 120  # seconds; it only detects a hang


@pytest.fixture
def server(tmp_path):
    """A server in a thread. For `BLOCKING_FORM`, its worker reads a named pipe, and blocks as in a very slow page."""
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    pipe_descriptor = os.open(pipe_path, os.O_RDWR)
    extractor = Extractor(FIXTURE_DIRECTORY / "exported")
    decode_pages = extractor.page_reader.decode_pages

    def decode_upload_or_pipe(source, *arguments, **options):
        return decode_pages(pipe_path if source == BLOCKING_FORM["document"] else source, *arguments, **options)

    extractor.page_reader.decode_pages = decode_upload_or_pipe
    app = create_app(extractor, max_upload_bytes=1_000_000, max_queue_size=8)
    uvicorn_server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_config=None))
    thread = Thread(target=uvicorn_server.run, daemon=True)
    thread.start()
    wait_until(lambda: uvicorn_server.started)
    _, port = uvicorn_server.servers[0].sockets[0].getsockname()
    yield SimpleNamespace(url=f"http://127.0.0.1:{port}", pipe_path=pipe_path)
    os.close(pipe_descriptor)
    uvicorn_server.should_exit = True
    thread.join()


def create_client(server):
    return httpx.AsyncClient(base_url=server.url, timeout=TEST_TIMEOUT, trust_env=False)


def create_tiff(page_count):
    image = Image.new("L", (60, 60), "black")
    file = io.BytesIO()
    image.save(file, "TIFF", save_all=True, append_images=[image] * (page_count - 1))
    return file.getvalue()


def test_blocked_request_does_not_delay_another_and_is_cancelled_on_disconnect(server):
    async def send_requests():
        async with create_client(server) as client:
            blocked_request = asyncio.create_task(client.post("/extract", files=BLOCKING_FORM))
            worker = await asyncio.to_thread(find_reader_process, server.pipe_path)

            assert (await client.post("/extract", files=RECEIPT_FORM)).json()["fields"]
            assert not has_exited(worker.pid)

            blocked_request.cancel()
            await asyncio.to_thread(wait_until, lambda: has_exited(worker.pid))

    asyncio.run(send_requests())


def test_worker_crash_gets_json_error_and_the_service_continues(server):
    async def send_requests():
        async with create_client(server) as client:
            blocked_request = asyncio.create_task(client.post("/extract", files=BLOCKING_FORM))
            worker = await asyncio.to_thread(find_reader_process, server.pipe_path)
            worker.send_signal(signal.SIGABRT)
            return await blocked_request, await client.post("/extract", files=RECEIPT_FORM)

    crash_response, next_response = asyncio.run(send_requests())

    assert crash_response.status_code == 422
    assert crash_response.json()["error"] == "page 1: the worker process crashed with signal 6 (Aborted)"
    assert next_response.json()["fields"]


def test_concurrent_documents_get_one_core_each_and_a_single_one_gets_all(monkeypatch):
    core_count = 3
    monkeypatch.setattr(env, "get_core_count", lambda: core_count)
    extractor = Extractor(FIXTURE_DIRECTORY / "exported")
    scheduler = ExtractionScheduler(extractor)
    score_page = extractor.scorer.score_page
    thread_counts = []

    async def read_upload():
        return RECEIPT_FORM["document"], RECEIPT_FORM["words"]

    async def extract_concurrently(document_count):
        barrier = Barrier(document_count, timeout=TEST_TIMEOUT)

        def wait_and_score_page(page, thread_count):
            thread_counts.append(thread_count)
            barrier.wait()
            return score_page(page, thread_count)

        monkeypatch.setattr(extractor.scorer, "score_page", wait_and_score_page)
        return await asyncio.gather(*(scheduler.extract(read_upload) for _ in range(document_count)))

    documents = asyncio.run(extract_concurrently(core_count)) + asyncio.run(extract_concurrently(1))

    assert thread_counts == [1] * core_count + [core_count]
    assert all(document.fields for document in documents)


def test_short_document_completes_while_long_ones_occupy_or_wait_for_all_general_slots():
    long_page_count = MAX_SHORT_PAGE_COUNT + 2
    long_upload = (create_tiff(long_page_count), None)
    long_count = MIN_GENERAL_SLOT_COUNT + 1
    extractor = Extractor(FIXTURE_DIRECTORY / "exported", ocr=lambda _: [("Total", (5, 5, 50, 20))])
    extractor.max_worker_count = MIN_GENERAL_SLOT_COUNT
    decode_pages = extractor.page_reader.decode_pages
    release_event = Event()
    read_counts = Counter()

    def decode_with_blocked_last_page(*arguments, **options):
        with closing(decode_pages(*arguments, **options)) as pages:
            for page_number, page in enumerate(pages, start=1):
                if page_number == long_page_count:
                    assert release_event.wait(TEST_TIMEOUT)
                yield page

    extractor.page_reader.decode_pages = decode_with_blocked_last_page
    scheduler = ExtractionScheduler(extractor)

    async def extract(name, upload):
        async def read_upload():
            read_counts[name] += 1
            return upload

        return await scheduler.extract(read_upload)

    async def extract_all():
        long_results = asyncio.gather(*(extract(index, long_upload) for index in range(long_count)))
        await asyncio.sleep(0)  # lets each long document acquire a slot
        try:
            short_document = await extract("short", (create_tiff(MAX_SHORT_PAGE_COUNT), None))
        finally:
            release_event.set()
        return short_document, await long_results

    short_document, long_documents = asyncio.run(extract_all())

    assert short_document.pages == MAX_SHORT_PAGE_COUNT
    assert [document.pages for document in long_documents] == [long_page_count] * long_count
    assert read_counts[long_count - 1] == 2  # it restarted in a general slot
