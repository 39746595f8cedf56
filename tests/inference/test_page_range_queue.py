"""Tests of the work-stealing queue of page ranges."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from vibertgrid_d2.inference.page_range_queue import PageRangeQueue

TEST_TIMEOUT = 120  # seconds; it only detects a hang


def test_next_document_precedes_splitting_the_longest_range():
    queue = PageRangeQueue(document_count=2, max_pending_count=2)
    queue.set_page_count(queue.acquire_range(), 3)
    long_range = queue.acquire_range()
    queue.set_page_count(long_range, 9)

    second_half = queue.acquire_range()

    assert (long_range.document_index, long_range.first_page_number, long_range.last_page_number) == (1, 1, 5)
    assert (second_half.document_index, second_half.first_page_number, second_half.last_page_number) == (1, 6, None)


def test_pending_limit_delays_the_next_document():
    queue = PageRangeQueue(document_count=3, max_pending_count=2)
    queue.set_page_count(queue.acquire_range(), 9)
    queue.release_range(queue.acquire_range())

    assert queue.acquire_range().document_index == 0


def test_error_ends_only_the_later_ranges():
    queue = PageRangeQueue(document_count=1, max_pending_count=1)
    first_range = queue.acquire_range()
    queue.set_page_count(first_range, 100)
    last_range, middle_range = queue.acquire_range(), queue.acquire_range()

    middle_range.error = "corrupt"
    queue.release_range(middle_range)

    assert queue.claim_next_page(first_range)
    assert not queue.claim_next_page(last_range)


@pytest.mark.parametrize("thread_count", [1, 3, 64])
def test_threads_process_every_page_once_and_in_order(thread_count):
    page_counts = [2000, 1, 2, 300, *[1] * 100, 50]
    queue = PageRangeQueue(len(page_counts), max_pending_count=4)

    def process_ranges():
        while page_range := queue.acquire_range():
            page_count = page_counts[page_range.document_index]
            queue.set_page_count(page_range, page_count)
            for page_number in range(page_range.first_page_number, page_count + 1):
                page_range.pages.append(page_number)
                if not queue.claim_next_page(page_range):
                    break
            queue.release_range(page_range)

    with ThreadPoolExecutor(thread_count) as executor:
        futures = [executor.submit(process_ranges) for _ in range(thread_count)]
        try:
            documents = list(queue.iterate_documents())
        finally:
            queue.close()

    assert [future.exception(TEST_TIMEOUT) for future in futures] == [None] * thread_count
    for page_ranges, page_count in zip(documents, page_counts, strict=True):
        assert [page for page_range in page_ranges for page in page_range.pages] == list(range(1, page_count + 1))
