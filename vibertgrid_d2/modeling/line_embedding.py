"""An embedding of line breaks and line positions, which token ids do not encode.

Shape legend:
    K: token windows
    L: tokens per window
    E: token embedding size
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vibertgrid_d2.encoding.batch import LAYOUT_RANGE

_FEATURE_COUNT = 8  # three boundary flags, four coordinates and the height
_HEIGHT_SCALE = 20  # the height feature saturates at 1 / 20 of the page height
_INPUT_GAIN = 10  # the projection is trained at the low learning rate of the pretrained weights


class LineEmbedding(nn.Module):
    """A term added to the token embeddings. It starts at zero, so the pretrained encoder is initially unchanged."""

    def __init__(self, embedding_size: int) -> None:
        """Create the projection.

        Args:
            embedding_size: The token embedding size E.
        """
        super().__init__()
        self.project = nn.Linear(_FEATURE_COUNT, embedding_size, bias=False)
        nn.init.zeros_(self.project.weight)

    def forward(self, boxes: Tensor) -> Tensor:
        """Return the [K, L, E] embeddings.

        Args:
            boxes: [K, L, 4] box of each token's line in layout coordinates, zero for padding.
        """
        padded_boxes = F.pad(boxes, (0, 0, 1, 1))
        previous_boxes = padded_boxes[:, :-2]
        next_boxes = padded_boxes[:, 2:]
        is_line_start = (boxes != previous_boxes).any(2)
        is_line_end = (boxes != next_boxes).any(2)
        is_below_previous_center = 2 * boxes[..., 1] > previous_boxes[..., 1] + previous_boxes[..., 3]
        is_row_start = is_line_start & is_below_previous_center

        coordinates = boxes / LAYOUT_RANGE - 0.5
        heights = (_HEIGHT_SCALE * (coordinates[..., 3:] - coordinates[..., 1:2])).clamp(max=1)
        flags = torch.stack([is_line_start, is_line_end, is_row_start], dim=2).float()
        return self.project(_INPUT_GAIN * torch.cat([flags, coordinates, heights], dim=2))
