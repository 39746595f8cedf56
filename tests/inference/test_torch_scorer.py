"""Tests of the use of a trained model from several threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from tests.processes import wait_until
from vibertgrid_d2.inference.torch_scorer import TorchScorer
from vibertgrid_d2.utils import env


def create_scorer(score_pages, pages_per_call):
    return TorchScorer(
        SimpleNamespace(device=torch.device("cpu"), pages_per_call=pages_per_call, score_pages=score_pages)
    )


def test_waiting_pages_form_one_batch_whose_error_fails_only_the_causing_page():
    batches = []

    def score_pages(pages):
        batches.append(sorted(pages))
        if pages == ["first"]:
            wait_until(lambda: len(scorer._requests) == 2)
        if "large" in pages:
            raise RuntimeError("out of memory")
        return [page.upper() for page in pages]

    scorer = create_scorer(score_pages, pages_per_call=8)
    with ThreadPoolExecutor(3) as executor:
        first_future = executor.submit(scorer.score_page, "first", 1)
        wait_until(lambda: batches)
        large_future, small_future = (executor.submit(scorer.score_page, page, 1) for page in ("large", "small"))

    assert batches[:2] == [["first"], ["large", "small"]]
    assert (first_future.result(), small_future.result()) == ("FIRST", "SMALL")
    with pytest.raises(RuntimeError, match="out of memory"):
        large_future.result()


def test_only_a_call_with_part_of_the_cores_runs_in_its_own_thread(monkeypatch):
    monkeypatch.setattr(env, "get_core_count", lambda: 64)
    initial_thread_count = torch.get_num_threads()
    scorer = create_scorer(lambda _: [(threading.get_ident(), torch.get_num_threads())], pages_per_call=1)

    with ThreadPoolExecutor(1) as executor:
        caller_id = executor.submit(threading.get_ident).result()
        assert executor.submit(scorer.score_page, "page", 3).result() == (caller_id, 3)
        thread_id, thread_count = executor.submit(scorer.score_page, "page", 64).result()

    assert thread_id != caller_id
    assert thread_count == torch.get_num_threads() == initial_thread_count
