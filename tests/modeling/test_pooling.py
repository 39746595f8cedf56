"""ROI pooling."""

import torch
from detectron2.layers import ROIAlign, ShapeSpec
from hypothesis import given
from hypothesis import strategies as st

from vibertgrid_d2.modeling.pooling import GatheringROIAlign
from vibertgrid_d2.modeling.word_head import RoiFeatureExtractor

COORDINATES = st.integers(0, 800)
CORNER_PAIRS = st.tuples(COORDINATES, COORDINATES, COORDINATES, COORDINATES)


def create_rois(corner_pairs):
    """Create fractional boxes on two pages of 192 x 96 pixels. A box may extend slightly outside its page."""
    rois = []
    for index, (x1, y1, x2, y2) in enumerate(corner_pairs):
        rois.append([index % 2, min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)])
    return torch.tensor(rois).reshape(-1, 5) / torch.tensor([1, 4.1, 8.3, 4.1, 8.3])


@given(corner_pairs=st.lists(CORNER_PAIRS, max_size=6), sampling_ratio=st.sampled_from([0, 2]))
def test_gathering_roi_align_matches_detectron2(corner_pairs, sampling_ratio):
    rois = create_rois(corner_pairs)
    features = torch.randn(2, 3, 24, 48, generator=torch.Generator().manual_seed(0))
    roi_align = ROIAlign(7, 0.25, sampling_ratio, aligned=True)

    actual = GatheringROIAlign(roi_align)(features, rois)

    torch.testing.assert_close(actual, roi_align(features, rois), atol=1e-4, rtol=0)


def test_boxes_are_pooled_in_float32_under_autocast():
    extractor = RoiFeatureExtractor(
        ShapeSpec(channels=1, stride=1), resolution=1, sampling_ratio=1, conv_count=0, conv_channels=1, output_size=1
    )
    pooled_values = []
    extractor.pooler.register_forward_hook(lambda _module, _inputs, output: pooled_values.append(output.item()))
    features = torch.zeros(1, 1, 800, 4, dtype=torch.bfloat16)
    features[0, 0, 701] = 1  # bfloat16 cannot represent the coordinate 701

    with torch.autocast("cpu", torch.bfloat16):
        extractor(features, torch.tensor([[0, 1, 701.0, 3, 702.0]]))

    assert pooled_values == [1]
