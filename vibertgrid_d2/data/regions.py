"""Region annotations from COCO files and Azure labeling projects, and their assignment to words."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from pycocotools.coco import COCO

from vibertgrid_d2.data.dataset_dict import DatasetDict, Region
from vibertgrid_d2.fields.schema import AMOUNT, DATE
from vibertgrid_d2.io.exif_boxes import get_stored_size, has_exif_transform, select_by_foreground, to_displayed_points
from vibertgrid_d2.io.image import Raster, read_images
from vibertgrid_d2.structures import Page, Word, stack_quads
from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.file_io import parse_json, read_text

_AZURE_NON_TEXT_TYPES = ("array", "object", "selectionMark", "signature")
_KINDS_BY_AZURE_TYPE = {"number": AMOUNT, "integer": AMOUNT, "currency": AMOUNT, "date": DATE}
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
_ASPECT_RATIO_TOLERANCE = 0.05  # relative


class CocoImage(NamedTuple):
    """The annotations of one image in a COCO file."""

    file_name: str  # as in the file, not a resolved path
    size: tuple[float, float] | None  # width and height, if the file has them
    polygons: list[tuple[str, np.ndarray]]  # the label and the [V, 2] vertices in pixels
    labels: list[str]  # of all categories
    is_from_label_studio: bool


def build_coco_index(content: dict[str, Any]) -> COCO:
    """Build a pycocotools index in memory, and suppress its progress output.

    Args:
        content: A dataset in the COCO format.
    """
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = content
        coco.createIndex()
    return coco


def is_coco(content: Any) -> bool:
    """Return whether parsed JSON has the top-level keys of the COCO format.

    Args:
        content: The parsed content of a JSON file.
    """
    return isinstance(content, dict) and {"images", "annotations", "categories"} <= set(content)


def read_coco(content: dict[str, Any]) -> Iterator[CocoImage]:
    """Yield the annotations of each image.

    Args:
        content: A dataset in the COCO format.

    Raises:
        InputError: If an image ID is duplicated or undefined, or a size or a polygon is invalid.
    """
    coco = build_coco_index(content)
    if len(coco.imgs) < len(content["images"]):
        raise InputError("two images have the same id")
    if undefined_ids := coco.imgToAnns.keys() - coco.imgs.keys():
        raise InputError(f"an annotation has the image_id {undefined_ids.pop()!r}, but no image has that id")
    labels_by_id = {category_id: category["name"].strip() for category_id, category in coco.cats.items()}
    labels = list(labels_by_id.values())
    if not all(labels):
        raise InputError("a category has an empty name")
    is_from_label_studio = "Label Studio" in str(content.get("info"))
    for image in coco.imgs.values():
        polygons = [
            (labels_by_id[annotation["category_id"]], polygon)
            for annotation in coco.imgToAnns[image["id"]]
            for polygon in _parse_polygons(annotation)
        ]
        yield CocoImage(image["file_name"], _parse_image_size(image), polygons, labels, is_from_label_studio)


def convert_coco_image(coco_image: CocoImage, document_path: Path) -> DatasetDict:
    """Convert an image's annotations to regions on the displayed page.

    Args:
        coco_image: An image with at least one polygon.
        document_path: The image file, which supplies its EXIF orientation and, if necessary, its size.

    Raises:
        InputError: If the file is needed and cannot be read.
    """
    if coco_image.size and document_path.suffix.lower() not in _JPEG_SUFFIXES:
        raster = None  # opening any other format would decode it
        size = coco_image.size
    else:
        raster = next(read_images(document_path))
        size = coco_image.size or raster.size
    polygons = [polygon / size for _, polygon in coco_image.polygons]
    if raster and has_exif_transform(raster) and not _is_rotated_size(size, raster):
        is_transposed = not _has_aspect_ratio(size, raster.size) and _has_aspect_ratio(size[::-1], raster.size)
        # Label Studio exports the stored size, but scales fractions of the image that the browser displayed.
        expect_stored = is_transposed and not coco_image.is_from_label_studio
        polygons = _align_polygons(polygons, raster, expect_stored)
        size = size[::-1] if is_transposed else size
    regions = [
        Region(label=label, page=1, polygon=polygon.ravel().tolist())
        for (label, _), polygon in zip(coco_image.polygons, polygons, strict=True)
    ]
    return DatasetDict(
        file_name=str(document_path), regions=regions, region_labels=coco_image.labels, region_page_size=list(size)
    )


def _has_aspect_ratio(size: Sequence[float], expected_size: Sequence[float]) -> bool:
    return bool(np.isclose(size[0] / size[1], expected_size[0] / expected_size[1], rtol=_ASPECT_RATIO_TOLERANCE))


def _is_rotated_size(size: Sequence[float], raster: Raster) -> bool:
    """Return whether `size` proves that the labeling tool applied the EXIF orientation."""
    return _has_aspect_ratio(size, raster.size) and not _has_aspect_ratio(size, get_stored_size(raster))


def _align_polygons(polygons: list[np.ndarray], raster: Raster, expect_stored: bool) -> list[np.ndarray]:
    """Apply the EXIF orientation to normalized polygons if they refer to the stored image."""
    quads = stack_quads([Word.from_box("", (polygon.min(0), polygon.max(0))) for polygon in polygons])
    rotated_quads = to_displayed_points(quads, raster)
    candidates = (rotated_quads, quads) if expect_stored else (quads, rotated_quads)
    if select_by_foreground(raster, *candidates) is quads:
        return polygons
    return [to_displayed_points(polygon, raster) for polygon in polygons]


def _parse_image_size(image: dict[str, Any]) -> tuple[float, float] | None:
    if not image.get("width") or not image.get("height"):  # Label Studio writes null if it cannot open the image
        return None
    size = (float(image["width"]), float(image["height"]))
    if not all(1 <= length < np.inf for length in size):
        raise InputError(f"the size of {image['file_name']!r} must be positive, got {size[0]:g}x{size[1]:g}")
    return size


def _parse_polygons(annotation: dict[str, Any]) -> list[np.ndarray]:
    segmentation = annotation.get("segmentation")
    if not isinstance(segmentation, list) or not any(segmentation):  # no segmentation, or an RLE mask
        return [_compute_bbox_corners(annotation)]
    polygons = [np.array(polygon, dtype=float).reshape(-1, 2) for polygon in segmentation if polygon]
    if not all(polygon.size and np.isfinite(polygon).all() for polygon in polygons):
        raise InputError(f"the segmentation of annotation {annotation['id']!r} is not a list of finite numbers")
    return polygons


def _compute_bbox_corners(annotation: dict[str, Any]) -> np.ndarray:
    """Return the [4, 2] corners of a COCO annotation's box."""
    left, top, width, height = map(float, annotation["bbox"])
    quad = Word.from_box(f"annotation {annotation['id']}", (left, top, left + width, top + height)).quad
    corners = np.reshape(quad, (4, 2))
    # CVAT exports a rotated box as an axis-aligned box and a clockwise angle about its center.
    angle = np.radians(float((annotation.get("attributes") or {}).get("rotation", 0)))
    rotation_matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    center = corners.mean(0)
    return (corners - center) @ rotation_matrix + center


def read_azure_labels(path: Path, field_names: Collection[str] = ()) -> list[Region]:
    """Read the regions of one document of an Azure labeling project.

    Args:
        path: The document's `.labels.json` file.
        field_names: The project's fields. Older tools do not escape these names in a label.
    """
    regions = []
    for label in parse_json(read_text(path))["labels"]:
        name = label["label"]
        if name not in field_names:
            name = name.replace("~1", "/").replace("~0", "~")  # escaped as in a JSON Pointer
        for value in label["value"]:
            for coordinates in value["boundingBoxes"]:
                quad = Word.from_box("", coordinates).quad
                regions.append(Region(label=name, page=int(value["page"]), polygon=list(quad)))
    return regions


def read_azure_fields(path: Path) -> dict[str, str | None]:
    """Read the fields of an Azure labeling project, except tables, selection marks and signatures.

    Args:
        path: The project's `fields.json` file.

    Returns:
        The kind of each field by name. It is None for a string, which is the default type and so says nothing.
    """
    fields = parse_json(read_text(path))["fields"]
    return {
        str(field["fieldKey"]): _KINDS_BY_AZURE_TYPE.get(field.get("fieldType"))
        for field in fields
        if field.get("fieldType") not in _AZURE_NON_TEXT_TYPES
    }


def find_words_in_regions(
    page: Page, regions: Sequence[Region], annotated_size: Sequence[float] = ()
) -> dict[str, list[int]]:
    """Find the words whose centers are inside annotated regions.

    Args:
        page: The page with the words.
        regions: The regions of the whole document. Those on other pages are skipped.
        annotated_size: The width and height of the annotated image, if they are known.

    Returns:
        The word indices for each label that has a region on this page.

    Raises:
        InputError: If the aspect ratio of `annotated_size` differs from that of the source page.
    """
    _, _, width, height = page.to_source_box((0, 0, page.width, page.height))
    source_size = np.array([width, height])
    if annotated_size and not _has_aspect_ratio(annotated_size, (width, height)):
        raise InputError(
            f"the regions were annotated on an image of {annotated_size[0]:g}x{annotated_size[1]:g} pixels, "
            f"but the page is {width:g}x{height:g} pixels"
        )

    upright_centers = stack_quads(page.words).mean(1)
    centers = page.to_source_points(upright_centers)
    indices_by_label: dict[str, list[int]] = defaultdict(list)
    for region in regions:
        if region["page"] == page.number:
            polygon = np.reshape(region["polygon"], (-1, 2)) * source_size
            indices_by_label[region["label"]] += _find_points_in_polygon(centers, polygon.astype(np.float32))
    return indices_by_label


def _find_points_in_polygon(points: np.ndarray, polygon: np.ndarray) -> list[int]:
    """Return the indices of the [N, 2] points that are inside the [V, 2] polygon or on its boundary."""
    is_in_bounding_box = ((points >= polygon.min(0)) & (points <= polygon.max(0))).all(1)
    candidate_indices = np.flatnonzero(is_in_bounding_box).tolist()
    return [index for index in candidate_indices if cv2.pointPolygonTest(polygon, points[index], False) >= 0]
