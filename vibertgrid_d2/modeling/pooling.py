"""ROIAlign as a weighted sum of gathered feature vectors, for a CPU.

Shape legend:
    B: pages
    N: words in the batch
    F: feature channels
    H, W: feature map height and width
    R: bins per axis
    T: interpolation taps per bin and axis
"""

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.layers import ROIAlign
from torch import Tensor, nn

from vibertgrid_d2.modeling.module_tree import is_customized

_EXTRA_TAPS = 3  # beyond a bin's size in whole cells: a partial cell at each end, and the interpolation neighbor


def get_cpu_pooler(pooler: nn.Module) -> nn.Module:
    """Return a faster equivalent of `pooler` for a CPU, or `pooler` itself if it is customized."""
    if (
        type(pooler) is ROIAlign
        and pooler.aligned
        and isinstance(pooler.output_size, int)
        and not is_customized(pooler)
    ):
        return GatheringROIAlign(pooler)
    return pooler


class GatheringROIAlign(nn.Module):
    """Computes the same result as `ROIAlign`, whose kernel needs a float32 copy of the map and reads it by channel."""

    def __init__(self, roi_align: ROIAlign) -> None:
        """Copy the settings of a pooler.

        Args:
            roi_align: A pooler with `aligned=True` and an integer `output_size`.
        """
        super().__init__()
        self._bin_count = roi_align.output_size
        self._spatial_scale = roi_align.spatial_scale
        self._sampling_ratio = roi_align.sampling_ratio

    def forward(self, features: Tensor, rois: Tensor) -> Tensor:
        """Return the [N, F, R, R] pooled features.

        Args:
            features: [B, F, H, W].
            rois: [N, 5] page index and box of each word.
        """
        _, channels, height, width = features.shape
        page_indices = rois[:, 0].long().numpy()
        left, top, right, bottom = rois[:, 1:].numpy().T * self._spatial_scale - 0.5
        rows, row_weights = self._compute_taps(top, bottom, height)
        columns, column_weights = self._compute_taps(left, right, width)

        # Both are [N, R, R, T, T], with the vertical axis first in each pair.
        weights = row_weights[:, :, None, :, None] * column_weights[:, None, :, None, :]
        row_offsets = (page_indices[:, None, None] * height + rows) * width
        cell_indices = row_offsets[:, :, None, :, None] + columns[:, None, :, None, :]

        is_nonzero = weights > 0
        bin_offsets = np.r_[0, is_nonzero.sum((3, 4)).cumsum()]
        pooled = F.embedding_bag(
            torch.from_numpy(cell_indices[is_nonzero]),
            features.permute(0, 2, 3, 1).reshape(-1, channels),
            torch.from_numpy(bin_offsets),
            mode="sum",
            per_sample_weights=torch.from_numpy(weights[is_nonzero]).to(features.dtype),
            include_last_offset=True,
        )
        return pooled.view(len(rois), self._bin_count, self._bin_count, channels).permute(0, 3, 1, 2)

    def _compute_taps(self, starts: np.ndarray, ends: np.ndarray, axis_length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the [N, R, T] cell indices and interpolation weights of each bin along one axis."""
        bin_sizes = ((ends - starts) / self._bin_count)[:, None, None]
        is_adaptive = self._sampling_ratio <= 0
        sample_counts = np.ceil(bin_sizes) if is_adaptive else np.full_like(bin_sizes, self._sampling_ratio)
        divisors = np.maximum(sample_counts, 1)
        sample_indices = np.arange(sample_counts.max(initial=1), dtype=np.float32)

        offsets_in_bins = np.arange(self._bin_count)[:, None] + (sample_indices + 0.5) / divisors
        positions = starts[:, None, None] + bin_sizes * offsets_in_bins
        is_valid = (sample_indices < sample_counts) & (positions >= -1) & (positions <= axis_length)
        sample_weights = is_valid / divisors
        positions = positions.clip(0, axis_length - 1)

        tap_count = int(bin_sizes.max(initial=0)) + _EXTRA_TAPS
        cell_indices = positions[..., :1].astype(int) + np.arange(tap_count)
        linear_weights = np.maximum(1 - np.abs(positions[..., None] - cell_indices[..., None, :]), 0)
        weights = (linear_weights * sample_weights[..., None]).sum(2)
        return cell_indices, weights.astype(np.float32)
