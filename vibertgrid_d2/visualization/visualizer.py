"""Visualization of predicted fields and of dataset labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from vibertgrid_d2.data.dataset import Dataset, LabeledDocument
from vibertgrid_d2.fields.schema import FieldSpec
from vibertgrid_d2.ocr.pages import get_full_scale, read_rasters
from vibertgrid_d2.structures import IGNORED, POSITIVE, Box, Document, Field, rotate_points_90
from vibertgrid_d2.visualization.common import ImageWriter
from vibertgrid_d2.visualization.page_renderer import FieldOverlay, render_page


class Visualizer:
    """Saves one image per page, with the fields highlighted and listed in a legend."""

    def __init__(self, output_directory: Path, document_paths: Sequence[Path], fields: Sequence[FieldSpec]) -> None:
        """Create the output directory.

        Args:
            output_directory: Where to save the images.
            document_paths: All documents that will be drawn. The output mirrors their subdirectories.
            fields: The fields to list in the legend.
        """
        self._image_writer = ImageWriter(output_directory, document_paths)
        self._field_names = [spec.name for spec in fields]

    def draw_fields(self, document_path: Path, document: Document, quarter_rotations: Sequence[int]) -> None:
        """Draw the predicted fields on each upright page.

        Args:
            document_path: The file to read the pages from.
            document: The prediction for that file.
            quarter_rotations: For each page, the number of counterclockwise 90° rotations that make it upright.
        """
        pages = zip(read_rasters(document_path), quarter_rotations, strict=True)
        for page_number, (raster, rotation_count) in enumerate(pages, start=1):
            overlays = [
                _create_prediction_overlay(name, document.fields.get(name), page_number, rotation_count, raster.size)
                for name in self._field_names
            ]
            upright_pixels = np.rot90(raster.image, rotation_count)
            self._image_writer.save_page(document_path, page_number, render_page(upright_pixels, overlays))

    def draw_labels(self, document: LabeledDocument) -> None:
        """Draw the word boxes and labels of each page. Positive words are highlighted, and ignored words outlined.

        Args:
            document: A document of a dataset with the same fields as this visualizer.
        """
        for stored_page, labels in zip(document.pages, document.labels, strict=True):
            page = stored_page.load(get_full_scale)
            assert page.image is not None
            word_boxes = [word.box for word in page.words]
            overlays = [
                _create_label_overlay(document, name, field_index, labels[:, field_index], word_boxes)
                for field_index, name in enumerate(self._field_names)
            ]
            image = render_page(page.image, overlays, word_boxes)
            self._image_writer.save_page(Path(document.file), page.number, image)


def draw_dataset(dataset: Dataset, output_directory: Path) -> None:
    """Save an image of the labels of every page.

    Args:
        dataset: The labeled dataset.
        output_directory: Where to save the images.
    """
    document_paths = [Path(document.file) for document in dataset.documents]
    visualizer = Visualizer(output_directory, document_paths, dataset.fields)
    for document in tqdm(dataset.documents, desc="Drawing", unit="document", delay=2, leave=False):
        visualizer.draw_labels(document)


def _create_prediction_overlay(
    name: str, field: Field | None, page_number: int, rotation_count: int, page_size: tuple[int, int]
) -> FieldOverlay:
    if field is None:
        return FieldOverlay(name, "(not found)")
    description = field.text
    if field.value != field.text:
        description += f"\n= {field.reason or field.value}"
    description += f"\n{field.confidence:.0%} confidence"
    if field.page != page_number:
        return FieldOverlay(name, f"{description}, on page {field.page}")
    corners = rotate_points_90(np.reshape(field.box, (2, 2)), rotation_count, *page_size)
    upright_box = (*corners.min(axis=0), *corners.max(axis=0))
    return FieldOverlay(name, description, [upright_box])


def _create_label_overlay(
    document: LabeledDocument, name: str, field_index: int, word_labels: np.ndarray, word_boxes: Sequence[Box]
) -> FieldOverlay:
    if name not in document.ground_truth:
        return FieldOverlay(name, "(unknown)")
    expected_value = document.ground_truth[name]
    if expected_value is None:
        return FieldOverlay(name, "(known to be absent)")
    if not document.is_located(field_index):
        return FieldOverlay(name, f"{expected_value}\n(NOT LOCATED)")
    positive_boxes = [word_boxes[index] for index in np.flatnonzero(word_labels == POSITIVE)]
    ignored_boxes = [word_boxes[index] for index in np.flatnonzero(word_labels == IGNORED)]
    description = str(expected_value)
    if not positive_boxes:
        description += "\n(on another page)"
    return FieldOverlay(name, description, positive_boxes, ignored_boxes)
