"""The interfaces that trained and exported models implement."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from vibertgrid_d2.encoding.page_encoder import EncodedPage, PageEncoder
from vibertgrid_d2.ocr.pipeline import OcrPipeline
from vibertgrid_d2.postprocessing.postprocessor import Postprocessor


class Model(Protocol):
    """The interface that trained and exported models both implement."""

    page_encoder: PageEncoder
    postprocessor: Postprocessor
    ocr_pipeline: OcrPipeline

    @property
    def pages_per_call(self) -> int:
        """The preferred number of pages for one call of `score_pages`."""

    def score_pages(self, pages: Sequence[EncodedPage]) -> list[np.ndarray]:
        """Run the network.

        Args:
            pages: The network inputs.

        Returns:
            For each page, a [words, fields] array of scores from 0 to 1.
        """


class ConcurrentScorer(Protocol):
    """Runs a network for several threads at once."""

    def score_page(self, page: EncodedPage, thread_count: int) -> np.ndarray:
        """Return the [words, fields] scores of `page`, using at most `thread_count` cores."""
