"""Dynamic distribution of documents and their pages over threads."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from threading import Condition, Event


@dataclass(eq=False)
class PageRange[T]:
    """Consecutive pages of one document, which one thread processes.

    Attributes:
        document_index: The index of the document.
        first_page_number: The number of the first page, starting at 1.
        last_page_number: The number of the last page, or None if the range extends to the end of the document.
        page_count: The number of pages of the document, or None until it has been set. Zero prevents splitting.
        claimed_count: The number of pages that the thread has started.
        is_finished: Whether the thread has released the range.
        pages: The result of each completed page.
        error: Why the range ended early, or an empty string.
    """

    document_index: int
    first_page_number: int = 1
    last_page_number: int | None = None
    page_count: int | None = None
    claimed_count: int = 1
    is_finished: bool = False
    pages: list[T] = field(default_factory=list)
    error: str = ""

    @property
    def next_page_number(self) -> int:
        return self.first_page_number + self.claimed_count

    @property
    def unclaimed_count(self) -> int:
        return (self.last_page_number or self.page_count or 0) + 1 - self.next_page_number


class PageRangeQueue[T]:
    """A thread-safe work-stealing queue.

    A thread gets the next whole document. If there is none, it takes over the second half of the longest range.

    Attributes:
        cancel_event: Set when the queue is closed.
    """

    def __init__(self, document_count: int, max_pending_count: int) -> None:
        """Create a queue.

        Args:
            document_count: The number of documents.
            max_pending_count: The maximum number of documents that have been started and not yet returned. It bounds
                the memory of results that wait for an earlier document or a slow consumer.
        """
        self.cancel_event = Event()
        self._document_count = document_count
        self._max_pending_count = max_pending_count
        self._condition = Condition()
        self._next_document_index = 0
        self._ranges_by_document: dict[int, list[PageRange[T]]] = {}
        self._active_ranges: list[PageRange[T]] = []

    def acquire_range(self) -> PageRange[T] | None:
        """Wait for a range, whose first page is claimed. Return None once the queue is closed."""
        with self._condition:
            while not self.cancel_event.is_set():
                if page_range := self._start_document() or self._split_longest_range():
                    self._ranges_by_document.setdefault(page_range.document_index, []).append(page_range)
                    self._active_ranges.append(page_range)
                    return page_range
                self._condition.wait()
        return None

    def set_page_count(self, page_range: PageRange[T], page_count: int) -> None:
        """Store the `page_count` of the document of `page_range`, so that idle threads can split it."""
        with self._condition:
            page_range.page_count = page_count
            if page_count > 1:
                self._condition.notify_all()

    def claim_next_page(self, page_range: PageRange[T]) -> bool:
        """Reserve the next page of `page_range`, and return False if the range ends before it."""
        with self._condition:
            if page_range.last_page_number is not None and page_range.unclaimed_count <= 0:
                return False
            page_range.claimed_count += 1
            return True

    def release_range(self, page_range: PageRange[T]) -> None:
        """Mark `page_range` as finished. If it has an error, the document's later ranges end after their page."""
        with self._condition:
            page_range.is_finished = True
            self._active_ranges.remove(page_range)
            if page_range.error:
                for other in self._ranges_by_document[page_range.document_index]:
                    if other.first_page_number > page_range.first_page_number:
                        other.last_page_number = other.next_page_number - 1
            self._condition.notify_all()

    def iterate_documents(self) -> Iterator[list[PageRange[T]]]:
        """Yield the finished ranges of each document. Both are in order. Iteration ends when the queue is closed."""
        for document_index in range(self._document_count):
            with self._condition:
                while not self._is_finished(document_index):
                    if self.cancel_event.is_set():
                        return
                    self._condition.wait()
                page_ranges = self._ranges_by_document.pop(document_index)
                self._condition.notify_all()
            yield sorted(page_ranges, key=lambda page_range: page_range.first_page_number)

    def close(self) -> None:
        """Set `cancel_event`, and wake all waiting threads."""
        with self._condition:
            self.cancel_event.set()
            self._condition.notify_all()

    def _is_finished(self, document_index: int) -> bool:
        page_ranges = self._ranges_by_document.get(document_index)
        return page_ranges is not None and all(page_range.is_finished for page_range in page_ranges)

    def _start_document(self) -> PageRange[T] | None:
        is_full = len(self._ranges_by_document) >= self._max_pending_count
        if is_full or self._next_document_index == self._document_count:
            return None
        self._next_document_index += 1
        return PageRange(self._next_document_index - 1)

    def _split_longest_range(self) -> PageRange[T] | None:
        longest = max(self._active_ranges, key=lambda page_range: page_range.unclaimed_count, default=None)
        if longest is None or longest.unclaimed_count <= 0:
            return None
        first_page_number = longest.next_page_number + longest.unclaimed_count // 2
        second_half = PageRange[T](
            longest.document_index, first_page_number, longest.last_page_number, longest.page_count
        )
        longest.last_page_number = first_page_number - 1
        return second_half
