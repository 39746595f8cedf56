"""The HTTP server for field extraction."""

import asyncio
import json
from collections.abc import Coroutine
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, File, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vibertgrid_d2.inference.extractor import Extractor
from vibertgrid_d2.inference.scheduler import ExtractionScheduler
from vibertgrid_d2.output_schema import DocumentResult, ErrorResponse
from vibertgrid_d2.utils.errors import InputError

DEFAULT_UPLOAD_TIMEOUT = 120  # seconds

_ERROR_DESCRIPTIONS = {
    408: "The upload timed out",
    413: "The upload is too large",
    422: "The input is invalid",
    503: "The queue is full",
}


class _AsciiJsonResponse(JSONResponse):
    """Escapes non-ASCII characters, because a text may contain a lone surrogate, which UTF-8 cannot encode."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content).encode()


def create_app(
    extractor: Extractor, max_upload_bytes: int, max_queue_size: int, upload_timeout: float = DEFAULT_UPLOAD_TIMEOUT
) -> FastAPI:
    """Create the ASGI application. It processes several documents at a time; see `ExtractionScheduler`.

    Args:
        extractor: The loaded model.
        max_upload_bytes: The maximum size of a request body. A larger request gets status 413.
        max_queue_size: The maximum number of requests that are uploading, waiting or running. Others get status 503.
        upload_timeout: The seconds allowed for receiving a request body. A slower request gets status 408, so that
            a stalled client releases its queue slot.
    """
    app = FastAPI(title="vibertgrid", description="Extracts fields from invoices and receipts.", redoc_url=None)
    app.add_middleware(
        _RequestLimitMiddleware,
        max_upload_bytes=max_upload_bytes,
        max_queue_size=max_queue_size,
        upload_timeout=upload_timeout,
    )
    _register_exception_handlers(app)
    scheduler = ExtractionScheduler(extractor)

    # A route's name determines its OpenAPI operation ID, and its docstring is the OpenAPI description.
    @app.get("/health", name="health")
    async def get_health() -> dict[str, Any]:
        """Report that the server is running, and identify the model and its fields."""
        return {
            "status": "ok",
            "model": extractor.model.postprocessor.model_id,
            "fields": [spec.name for spec in extractor.fields],
        }

    @app.post(
        "/extract",
        name="extract",
        response_model=DocumentResult,
        responses={
            status_code: {"model": ErrorResponse, "description": description}
            for status_code, description in _ERROR_DESCRIPTIONS.items()
        },
    )
    async def extract_fields(
        request: Request,
        document: Annotated[UploadFile, File(description="A PDF or an image file")],
        words: Annotated[UploadFile | str | None, File(description="The document's words file, in any format")] = None,
        alternatives: bool = False,
    ) -> JSONResponse:
        """Return the JSON object that `vibertgrid extract` writes for this document."""
        await _check_form_parts(request)
        extraction = scheduler.extract(partial(_read_upload, document, words))
        try:
            extracted_document = await _run_until_disconnect(request, extraction)
        except InputError as error:
            return _AsciiJsonResponse(ErrorResponse(file=document.filename, error=str(error)), 422)
        result = extracted_document.to_json(alternatives)
        result["file"] = document.filename
        return _AsciiJsonResponse(result)

    return app


def _register_exception_handlers(app: FastAPI) -> None:
    """Make every error response an `ErrorResponse`."""

    @app.exception_handler(HTTPException)
    async def handle_http_error(_: Request, error: HTTPException) -> JSONResponse:
        return _AsciiJsonResponse(ErrorResponse(error=error.detail), error.status_code, error.headers)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        details = error.errors()  # each "loc" is (request part, parameter name)
        message = "; ".join(f"{detail['loc'][1]}: {detail['msg']}" for detail in details)
        if any(detail["loc"][0] == "body" for detail in details):
            message += ". Send a multipart form with the file in `document`"
        return _AsciiJsonResponse(ErrorResponse(error=message), 422)

    @app.exception_handler(Exception)
    async def handle_unexpected_error(_: Request, error: Exception) -> JSONResponse:
        message = f"internal server error ({type(error).__name__}); see the server log for details"
        return _AsciiJsonResponse(ErrorResponse(error=message), 500)


async def _check_form_parts(request: Request) -> None:
    form = await request.form()
    part_names = sorted(name for name, _ in form.multi_items())
    if part_names not in (["document"], ["document", "words"]):
        raise HTTPException(
            422, f"expected one `document` part and at most one `words` part, got: {', '.join(part_names)}"
        )


async def _run_until_disconnect[T](request: Request, coroutine: Coroutine[Any, Any, T]) -> T:
    """Return the result of `coroutine`, or cancel it and raise an `HTTPException` if the client disconnects first."""
    work_task = asyncio.create_task(coroutine)
    disconnect_task = asyncio.create_task(_wait_for_disconnect(request))
    try:
        finished_tasks, _ = await asyncio.wait([work_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
    finally:
        work_task.cancel()
        disconnect_task.cancel()
    if work_task not in finished_tasks:
        raise HTTPException(408, "the client disconnected")
    return work_task.result()


async def _wait_for_disconnect(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def _read_upload(document: UploadFile, words: UploadFile | str | None) -> tuple[bytes, bytes | None]:
    await document.seek(0)  # the scheduler may read an upload twice
    return await document.read(), await _read_words_part(words)


async def _read_words_part(words: UploadFile | str | None) -> bytes | None:
    """Return the content of the `words` part, or None if it is absent or empty, as an unused form field is."""
    if isinstance(words, str):
        # `Extractor` would interpret a string as a path on the server.
        return words.encode() or None
    if words is None or not (words.filename or words.size):
        return None
    await words.seek(0)
    return await words.read()


class _RequestLimitMiddleware:
    """Enforces the queue size, the upload size and the upload timeout before a request body is stored."""

    def __init__(self, app: ASGIApp, max_upload_bytes: int, max_queue_size: int, upload_timeout: float) -> None:
        self._app = app
        self._max_upload_bytes = max_upload_bytes
        self._upload_timeout = upload_timeout
        self._free_slot_count = max_queue_size

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":
            await self._app(scope, receive, send)
            return
        if self._free_slot_count == 0:
            content = ErrorResponse(error="the queue is full; retry later")
            response = _AsciiJsonResponse(content, 503, headers={"Retry-After": "1"})
            await response(scope, receive, send)
            return
        self._free_slot_count -= 1
        try:
            await self._app(scope, self._wrap_receive(scope, receive), send)
        finally:
            self._free_slot_count += 1

    def _wrap_receive(self, scope: Scope, receive: Receive) -> Receive:
        """Return a `receive` function that raises an `HTTPException` when the upload exceeds a limit."""
        content_length = int(dict(scope["headers"]).get(b"content-length", 0))
        received_byte_count = 0
        deadline: float | None = asyncio.get_running_loop().time() + self._upload_timeout

        async def receive_with_limits() -> Message:
            nonlocal received_byte_count, deadline
            self._check_upload_size(max(content_length, received_byte_count))
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"the upload timed out after {self._upload_timeout:g} seconds") from None
            received_byte_count += len(message.get("body", b""))
            if not message.get("more_body"):
                deadline = None  # the timeout does not apply to the time spent in the queue
            self._check_upload_size(received_byte_count)
            return message

        return receive_with_limits

    def _check_upload_size(self, byte_count: int) -> None:
        if byte_count > self._max_upload_bytes:
            raise HTTPException(413, f"the upload exceeds the limit of {self._max_upload_bytes:,} bytes (--max-upload)")
