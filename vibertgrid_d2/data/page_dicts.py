"""Pages as Detectron2 dataset dicts, and their conversion to model inputs. This module does not import torch."""

from dataclasses import replace
from typing import Any

import numpy as np

from vibertgrid_d2.data.dataset import Dataset
from vibertgrid_d2.encoding.page_encoder import EncodedPage, PageEncoder


def get_page_dicts(dataset: Dataset, labeled_only: bool = False) -> list[dict[str, Any]]:
    """Return one dict per page.

    Args:
        dataset: The labeled documents.
        labeled_only: Whether to omit the pages that have no word with a known label.

    Returns:
        Dicts with `file_name`, `page_number` (from 1), `image_id` (the index in the returned list), `stored_page`, and
        `labels` [words, fields].
    """
    page_indices = dataset.get_labeled_page_indices() if labeled_only else dataset.get_page_indices()
    page_dicts = []
    for image_id, (document_index, page_index) in enumerate(page_indices):
        document = dataset.documents[document_index]
        page_dicts.append(
            {
                "file_name": document.file,
                "page_number": page_index + 1,
                "image_id": image_id,
                "stored_page": document.pages[page_index],
                "labels": document.labels[page_index],
            }
        )
    return page_dicts


def build_test_input(page_dict: dict[str, Any], encoder: PageEncoder) -> dict[str, Any]:
    """Load a page for inference.

    Args:
        page_dict: An item of `get_page_dicts`.
        encoder: The page encoder for the test size.

    Returns:
        `page` without its image, `encoded`, and the `height` and `width` of the source page.
    """
    page = page_dict["stored_page"].load(encoder.compute_scale)
    _, _, width, height = page.to_source_box((0, 0, page.width, page.height))
    return {
        "page": replace(page, image=None),
        "encoded": encoder(page),
        "height": round(height),
        "width": round(width),
    }


def build_training_input(
    page: EncodedPage, labels: np.ndarray, rng: np.random.Generator | None = None
) -> dict[str, Any]:
    """Add the loss targets to a page.

    Args:
        page: The encoded page, with an [H, W, 3] image.
        labels: [words, fields] word labels.
        rng: Shuffles `window_order`. Without it, the windows stay in reading order.

    Returns:
        `encoded`, `labels`, `height`, `width`, and `window_order`, whose first VIBERTGRID.TEXT.GRADIENT_WINDOWS
        indices are the token windows to backpropagate.
    """
    height, width = page.image.shape[:2]
    window_order = list(range(len(page.windows)))
    if rng:
        rng.shuffle(window_order)
    return {"encoded": page, "labels": labels, "window_order": window_order, "height": height, "width": width}
