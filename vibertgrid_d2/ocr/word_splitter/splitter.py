"""`WordSplitter`, which segments line images into words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vibertgrid_d2.io.image import from_opencv
from vibertgrid_d2.ocr.word_splitter.attention_heads import AttentionHeadConfig, estimate_token_starts
from vibertgrid_d2.ocr.word_splitter.confidence import compute_word_confidences
from vibertgrid_d2.ocr.word_splitter.cuts import find_cuts, find_uniform_cuts
from vibertgrid_d2.ocr.word_splitter.foreground import ForegroundPixels
from vibertgrid_d2.structures import Box
from vibertgrid_d2.utils import limits
from vibertgrid_d2.utils.errors import InputError, require_extra

if TYPE_CHECKING:
    from vibertgrid_d2.ocr.word_splitter.recognizer import LineAttention

LINE_BATCH_SIZE = 8
ALIGNMENT_ROW_FRACTION = 0.5  # aligning a known transcript requires fewer patch rows than transcription
# At this ratio a patch column is as wide as the line is high. A longer line is divided into segments.
_MAX_ASPECT_RATIO = 24
_HORIZONTAL_MARGIN = 0.15  # relative to the line height


class LineWord(NamedTuple):
    """A word, its box in the pixels of the line image, and a confidence in [0, 1]."""

    text: str
    box: Box
    confidence: float


class TokenAttention(NamedTuple):
    """The decoder's cross-attention for one token, averaged over the selected heads."""

    token: str
    left: int
    right: int
    column_weights: np.ndarray  # [columns], evenly spaced from `left` to `right` in the line image


@dataclass
class SplitLine:
    """The result for one line image."""

    words: list[LineWord]
    token_attentions: list[TokenAttention] = field(default_factory=list, repr=False)

    def to_json(self) -> list[dict[str, Any]]:
        """Return the words as JSON-serializable dicts."""
        return [
            {"text": text, "box": list(box), "confidence": round(confidence, 4)} for text, box, confidence in self.words
        ]


@dataclass
class _Segment:
    """A horizontal crop of a line that fits in one recognizer input."""

    image: np.ndarray
    left: int  # the crop's offset in the line image
    words: list[str] | None  # None until it is transcribed
    word_starts: list[float] = field(default_factory=list)  # x coordinates in the line image
    confidences: list[float] = field(default_factory=list)
    token_attentions: list[TokenAttention] = field(default_factory=list)


class WordSplitter:
    """Finds the word boxes in images of text lines, using the cross-attention of TrOCR."""

    def __init__(self, recogniser: str = "handwritten", device: str = "") -> None:
        """Load the recognizer, and download it if it is not cached.

        Args:
            recogniser: `handwritten`, `printed`, or the path of a file written by `tools/choose_heads.py`.
            device: A torch device. If empty, CUDA is used when available.

        Raises:
            InputError: The heads file or its model cannot be loaded.
            ModuleNotFoundError: torch or transformers is not installed.
        """
        self.head_config = AttentionHeadConfig.load(recogniser)
        require_extra("train", "torch", "transformers")
        # Imported on demand, so that this module does not depend on torch.
        from vibertgrid_d2.ocr.word_splitter.recognizer import Recognizer

        self.recognizer = Recognizer(self.head_config.name, device)

    def __call__(
        self, images: Sequence[np.ndarray], transcripts: Sequence[str | None] | None = None
    ) -> list[SplitLine]:
        """Split each line image into words.

        Args:
            images: Upright line images in the format of `cv2.imread`: [H, W], [H, W, 3] BGR or [H, W, 4] BGRA.
            transcripts: The text of each line, or None to transcribe it. A line with a transcript gets exactly the
                transcript's words. By default, all lines are transcribed.

        Raises:
            InputError: An argument has an invalid type or length.
        """
        if transcripts is None:
            transcripts = [None] * len(images)
        if isinstance(images, np.ndarray):
            raise InputError(f"images must be a list of line images, got one array of shape {images.shape}")
        if isinstance(transcripts, str):
            raise InputError(f"transcripts must be a list with a string or None for each image, got {transcripts!r}")
        if len(transcripts) != len(images):
            raise InputError(
                f"transcripts must have a string or None for each of the {len(images)} images, got {len(transcripts)}"
            )
        for index, transcript in enumerate(transcripts):
            if not isinstance(transcript, str | None):
                raise InputError(f"transcripts[{index}] must be a string or None, got {transcript!r}")
        rgb_images = [from_opencv(image).image for image in images]
        return self.split(rgb_images, transcripts)

    def split(self, images: Sequence[np.ndarray], transcripts: Sequence[str | None]) -> list[SplitLine]:
        """Split each RGB line image into words, without validating the arguments.

        Args:
            images: [H, W, 3] uint8 RGB line images.
            transcripts: The text of each line, or None to transcribe it.
        """
        words_by_line = [None if transcript is None else transcript.split() for transcript in transcripts]
        foregrounds = [ForegroundPixels.from_image(image) for image in images]
        segments_by_line = [
            self._create_segments(image, foreground, words)
            for image, foreground, words in zip(images, foregrounds, words_by_line, strict=True)
        ]

        all_segments = [segment for segments in segments_by_line for segment in segments]
        untranscribed_segments = [segment for segment in all_segments if segment.words is None]
        transcribed_segments = [segment for segment in all_segments if segment.words]
        for batch in batched(untranscribed_segments, LINE_BATCH_SIZE):
            self._run_recognizer(batch, transcribe=True)
        for batch in batched(transcribed_segments, LINE_BATCH_SIZE):
            self._run_recognizer(batch, transcribe=False)

        results = []
        for image, foreground, words, segments in zip(
            images, foregrounds, words_by_line, segments_by_line, strict=True
        ):
            if foreground is None:
                results.append(_split_blank_line(image, words or []))
            else:
                results.append(_merge_segments(foreground, segments))
        return results

    def _create_segments(
        self, image: np.ndarray, foreground: ForegroundPixels | None, words: list[str] | None
    ) -> list[_Segment]:
        """Divide a line into segments that are within the recognizer's aspect ratio and token limits."""
        limits.check_limit(len(words or ()), limits.WORDS_PER_PAGE, "words in a line")
        if foreground is None or words == []:
            return []
        left = foreground.xs.min()
        right = foreground.xs.max() + 1
        segment_count = math.ceil((right - left) / foreground.line_height / _MAX_ASPECT_RATIO)
        words_by_segment: Sequence[list[str] | None]
        if words is None:
            cuts = find_uniform_cuts(foreground, segment_count)
            words_by_segment = [None] * segment_count
        else:
            word_cuts = find_cuts(foreground, words)
            interval_indices = (word_cuts - left) * segment_count // (right - left)
            split_indices = self._find_split_indices(words, interval_indices)
            cuts = word_cuts[[index - 1 for index in split_indices]]
            words_by_segment = [words[start:end] for start, end in pairwise([0, *split_indices, len(words)])]
        margin = _HORIZONTAL_MARGIN * foreground.line_height
        edges = np.r_[left - margin, cuts, right + margin].clip(0, image.shape[1] - 1)
        pixel_edges = edges.round().astype(int).tolist()
        return [
            _Segment(image[:, start : end + 1], start, segment_words)
            for (start, end), segment_words in zip(pairwise(pixel_edges), words_by_segment, strict=True)
        ]

    def _find_split_indices(self, words: list[str], interval_indices: np.ndarray) -> list[int]:
        """Return the indices of the words that start a new segment, excluding word 0.

        A word starts a segment if it is the first in its interval, or if it would exceed the decoder's token limit.

        Args:
            words: The line's words.
            interval_indices: [len(words) - 1] index of the equal-width interval in which each word after the first
                starts.
        """
        token_counts = [len(token_ids) for token_ids in self.recognizer.tokenize_words(words)]
        starts_interval = np.diff(interval_indices, prepend=0) > 0
        segment_token_count = token_counts[0]
        split_indices = []
        for index in range(1, len(words)):
            segment_token_count += token_counts[index]
            if starts_interval[index - 1] or segment_token_count > self.recognizer.max_tokens:
                split_indices.append(index)
                # The first word of a segment has no leading space, which changes its tokens.
                (token_ids,) = self.recognizer.tokenize_words([words[index]])
                segment_token_count = len(token_ids)
        return split_indices

    def _run_recognizer(self, segments: Sequence[_Segment], transcribe: bool) -> None:
        """Align one batch of segments in place. If `transcribe` is set, recognize their words first."""
        row_fraction = 1.0 if transcribe else ALIGNMENT_ROW_FRACTION
        encoder_states = self.recognizer.encode_images([segment.image for segment in segments], row_fraction)
        if transcribe:
            for segment, words in zip(segments, self.recognizer.transcribe_lines(encoder_states), strict=True):
                segment.words = self._truncate_to_token_limit(words)
        nonempty_indices = [index for index, segment in enumerate(segments) if segment.words]
        if not nonempty_indices:
            return
        lines = [segment.words for segment in segments if segment.words]
        layer_count = max(head.layer for head in self.head_config.heads) + 1
        attentions = self.recognizer.compute_attention(encoder_states[nonempty_indices], lines, layer_count)
        for index, attention in zip(nonempty_indices, attentions, strict=True):
            self._align_segment(segments[index], attention)

    def _truncate_to_token_limit(self, words: list[str]) -> list[str]:
        """Keep the leading words that fit the decoder. Generated text can have more tokens when tokenized again."""
        if not words:
            return words
        token_counts = [len(token_ids) for token_ids in self.recognizer.tokenize_words(words)]
        return words[: np.searchsorted(np.cumsum(token_counts), self.recognizer.max_tokens, side="right")]

    def _align_segment(self, segment: _Segment, attention: "LineAttention") -> None:
        """Set the segment's word starts, confidences and token attentions."""
        heads = self.head_config.heads
        width = segment.image.shape[1]
        column_count = attention.weights.shape[-1]
        is_first_token = np.diff(attention.word_indices, prepend=-1) > 0
        start_columns = estimate_token_starts(attention.weights, heads)[is_first_token]
        segment.word_starts = (segment.left + start_columns * width / column_count).tolist()
        segment.confidences = compute_word_confidences(attention.weights, heads, attention.word_indices).tolist()
        mean_weights = np.mean([attention.weights[head.layer, head.number] for head in heads], axis=0)
        segment.token_attentions = [
            TokenAttention(token, segment.left, segment.left + width, column_weights)
            for token, column_weights in zip(attention.tokens, mean_weights, strict=True)
        ]


def _merge_segments(foreground: ForegroundPixels, segments: list[_Segment]) -> SplitLine:
    """Search for cuts over the whole line, so that the boundaries between segments are also refined."""
    words = [word for segment in segments for word in segment.words or ()]
    if not words:
        return SplitLine([])
    word_starts = np.concatenate([segment.word_starts for segment in segments])
    boxes = foreground.compute_word_boxes(find_cuts(foreground, words, word_starts[1:]))
    confidences = [confidence for segment in segments for confidence in segment.confidences]
    token_attentions = [attention for segment in segments for attention in segment.token_attentions]
    return SplitLine(list(map(LineWord, words, boxes, confidences)), token_attentions)


def _split_blank_line(image: np.ndarray, words: list[str]) -> SplitLine:
    """Keep the transcript of a line without foreground: boxes are proportional to word lengths, with confidence 0."""
    height, width = image.shape[:2]
    character_offsets = np.cumsum([0, *(len(word) + 1 for word in words)])
    edges = character_offsets * width / max(character_offsets[-1], 1)
    boxes = [(math.floor(left), 0, math.ceil(right), height) for left, right in pairwise(edges)]
    return SplitLine([LineWord(word, box, 0.0) for word, box in zip(words, boxes, strict=True)])
