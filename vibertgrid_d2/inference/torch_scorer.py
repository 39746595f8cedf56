"""The use of a trained model from several threads."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from threading import Lock

import numpy as np
import torch

from vibertgrid_d2.encoding.page_encoder import EncodedPage
from vibertgrid_d2.modeling.meta_arch import ViBERTgrid
from vibertgrid_d2.utils import env


class TorchScorer:
    """The `ConcurrentScorer` of a trained model.

    On a CPU, a call that has a part of the cores runs in its own thread. All other calls run in one shared thread, in
    batches of the pages that are waiting, because torch keeps a thread pool and kernel caches for each caller.
    """

    def __init__(self, model: ViBERTgrid) -> None:
        """Create a scorer for `model`, without starting a thread."""
        self._model = model
        self._shared_thread_count = torch.get_num_threads()
        self._is_batched = model.device.type != "cpu" or model.pages_per_call > 1
        self._executor = ThreadPoolExecutor(max_workers=1, initializer=self._select_device)
        self._requests: deque[tuple[EncodedPage, Future[np.ndarray]]] = deque()
        self._lock = Lock()
        self._has_scored = False

    def score_page(self, page: EncodedPage, thread_count: int) -> np.ndarray:
        """Return the [words, fields] scores of `page`, using at most `thread_count` cores."""
        if self._is_batched or thread_count >= env.get_core_count():
            future: Future[np.ndarray] = Future()
            self._requests.append((page, future))
            self._executor.submit(self._score_requests)
            return future.result()
        return self._score_pages([page], thread_count)[0]

    def _select_device(self) -> None:
        if self._model.device.type == "cuda":
            torch.cuda.set_device(self._model.device)  # the current device is thread-local

    def _score_pages(self, pages: Sequence[EncodedPage], thread_count: int) -> list[np.ndarray]:
        with self._lock:
            if torch.get_num_threads() != thread_count:
                torch.set_num_threads(thread_count)  # for this thread, and as the default of new ones
            if not self._has_scored:  # the first call builds the inference copy of the network
                page_scores = self._model.score_pages(pages)
                self._has_scored = True
                return page_scores
        return self._model.score_pages(pages)

    def _score_requests(self) -> None:
        requests = [self._requests.popleft() for _ in range(len(self._requests))]
        if len(requests) > 1:
            with suppress(Exception):  # for example a lack of memory; each page is then retried separately
                self._score_batch(requests)
        for page, future in requests:
            if not future.done():
                try:
                    self._score_batch([(page, future)])
                except Exception as error:
                    future.set_exception(error)

    def _score_batch(self, requests: Sequence[tuple[EncodedPage, Future[np.ndarray]]]) -> None:
        page_scores = self._score_pages([page for page, _ in requests], self._shared_thread_count)
        for (_, future), scores in zip(requests, page_scores, strict=True):
            future.set_result(scores)
