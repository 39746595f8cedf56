"""A TrOCR wrapper that transcribes line images and returns the decoder's cross-attention."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import cv2
import numpy as np
import torch
from torch import Tensor
from transformers import AutoTokenizer, VisionEncoderDecoderModel
from transformers.modeling_outputs import BaseModelOutput

from vibertgrid_d2.utils.errors import InputError
from vibertgrid_d2.utils.torch_utils import check_device, resolve_dtype, wrap_load_errors

_MAX_NEW_TOKENS = 64  # more than a line of the maximum aspect ratio contains
_MAX_TOKENS_PER_WORD = 24
_EPSILON = 1e-9
# TrOCR transcribes small noise as a quotation mark.
_ISOLATED_QUOTE_PATTERN = re.compile(r"""(?<!\S)["'](?: |$)""")
# TrOCR was trained to output spaces around punctuation, which the image does not contain.
_PUNCTUATION_SPACE_PATTERN = re.compile(r""" (?=[.,;:!?)\]%]|'s\b|n't\b|-$)|(?<=[(\[]) """)


@dataclass(frozen=True)
class LineAttention:
    """The decoder's cross-attention for one line, summed over each column of image patches."""

    tokens: list[str]
    word_indices: np.ndarray  # [tokens] index of each token's word
    weights: np.ndarray  # [layers, heads, tokens, columns], normalized over the columns


class Recognizer:
    """A TrOCR model and its tokenizer."""

    def __init__(self, name: str, device: str = "") -> None:
        """Load the model.

        Args:
            name: A Hugging Face model name or a directory.
            device: A torch device. If empty, CUDA is used when available.

        Raises:
            InputError: `device` is invalid, or `name` cannot be loaded or is not a TrOCR model.
        """
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self._device = check_device(device, "the device")
        dtype = resolve_dtype("auto", self._device)
        # Only eager attention returns the decoder's weights. On a CPU in bfloat16, it is also faster for the encoder.
        use_sdpa = self._device.type == "cuda" or dtype == torch.float32
        attention_implementations = {"": "eager", "decoder": "eager", "encoder": "sdpa" if use_sdpa else "eager"}
        with wrap_load_errors(f"the recognizer {name}"):
            self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self._model = VisionEncoderDecoderModel.from_pretrained(
                name, dtype=dtype, trust_remote_code=False, attn_implementation=attention_implementations
            )
        config = self._model.config
        if config.decoder.model_type != "trocr":
            raise InputError(
                f"the recognizer {name} is not a TrOCR model: its decoder's model_type is {config.decoder.model_type!r}"
            )
        self._model.to(self._device).eval()
        self._image_size = config.encoder.image_size
        self._patch_size = config.encoder.patch_size
        self.max_tokens: int = config.decoder.max_position_embeddings - 1

    def tokenize_words(self, words: Sequence[str]) -> list[list[int]]:
        """Return the token IDs of each word. Every word has at least one token, and a long word is truncated.

        Args:
            words: Consecutive words of one line.
        """
        texts = []
        for index, word in enumerate(words):
            text = word.encode(errors="replace").decode()  # the tokenizer rejects unpaired surrogates
            texts.append(text if index == 0 else f" {text}")
        encoding = self._tokenizer(texts, add_special_tokens=False, split_special_tokens=True)
        max_length = min(_MAX_TOKENS_PER_WORD, self.max_tokens)
        return [token_ids[:max_length] or [self._tokenizer.unk_token_id] for token_ids in encoding["input_ids"]]

    @torch.inference_mode()
    def encode_images(self, images: Sequence[np.ndarray], row_fraction: float = 1.0) -> Tensor:
        """Run the image encoder.

        Args:
            images: [H, W, 3] uint8 RGB line images.
            row_fraction: The fraction of the model's patch rows to use. Resizing stretches a line vertically, so
                adjacent rows are largely redundant.

        Returns:
            [lines, patches, channels] encoder states, with any class token before the patches.
        """
        row_count = max(round(row_fraction * self._image_size / self._patch_size), 1)
        height = row_count * self._patch_size
        resized_images = np.stack([_resize_image(image, self._image_size, height) for image in images])
        pixels = torch.from_numpy(resized_images).to(self._device).permute(0, 3, 1, 2)
        normalized_pixels = pixels / 127.5 - 1
        return self._model.encoder(normalized_pixels, interpolate_pos_encoding=True)[0]

    @torch.inference_mode()
    def transcribe_lines(self, encoder_states: Tensor) -> list[list[str]]:
        """Return the words of each line.

        Args:
            encoder_states: [lines, patches, channels] output of `encode_images`.
        """
        token_ids = self._model.generate(
            encoder_outputs=BaseModelOutput(encoder_states),
            use_cache=True,
            max_new_tokens=min(_MAX_NEW_TOKENS, self.max_tokens),
        )
        texts = self._tokenizer.batch_decode(token_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return [_clean_transcript(text).split() for text in texts]

    @torch.inference_mode()
    def compute_attention(
        self, encoder_states: Tensor, lines: Sequence[Sequence[str]], layer_count: int | None = None
    ) -> list[LineAttention]:
        """Return the cross-attention of each line from one decoder pass with teacher forcing.

        Args:
            encoder_states: [lines, patches, channels] output of `encode_images`.
            lines: The words of each line.
            layer_count: The number of decoder layers to run. Defaults to all.
        """
        ids_by_line_and_word = [self.tokenize_words(words) for words in lines]
        ids_by_line = [list(chain.from_iterable(ids_by_word)) for ids_by_word in ids_by_line_and_word]
        patch_weights = self._run_decoder(self._build_decoder_input(ids_by_line), encoder_states, layer_count)

        column_count = self._image_size // self._patch_size
        class_token_count = encoder_states.shape[1] % column_count
        grid_weights = patch_weights[..., class_token_count:].float().unflatten(-1, (-1, column_count))
        column_weights = grid_weights.sum(-2) + _EPSILON

        attentions = []
        for ids_by_word, token_ids, weights in zip(ids_by_line_and_word, ids_by_line, column_weights, strict=True):
            token_counts = [len(word_ids) for word_ids in ids_by_word]
            normalized_weights = weights / weights.sum(-1, keepdim=True)
            attention = LineAttention(
                tokens=[self._tokenizer.decode([token_id]) for token_id in token_ids],
                word_indices=np.repeat(np.arange(len(token_counts)), token_counts),
                weights=normalized_weights[:, :, : len(token_ids)].cpu().numpy(),
            )
            attentions.append(attention)
        return attentions

    def _build_decoder_input(self, ids_by_line: list[list[int]]) -> Tensor:
        """Return [lines, tokens] IDs, shifted right by one. The causal mask hides the padding, which is at the end."""
        start_id = self._model.generation_config.decoder_start_token_id
        max_length = max(map(len, ids_by_line))
        input_ids = []
        for token_ids in ids_by_line:
            padding = [start_id] * (max_length - len(token_ids))
            shifted_ids = [start_id, *token_ids, *padding]
            input_ids.append(shifted_ids[:max_length])
        return torch.tensor(input_ids, device=self._device)

    def _run_decoder(self, input_ids: Tensor, encoder_states: Tensor, layer_count: int | None) -> Tensor:
        """Return the [lines, layers, heads, tokens, patches] cross-attention of the first `layer_count` layers."""
        projection = getattr(self._model, "enc_to_dec_proj", None)
        if projection is not None:
            encoder_states = projection(encoder_states)
        decoder = self._model.decoder.model.decoder
        all_layers = decoder.layers
        decoder.layers = all_layers[:layer_count]
        try:
            output = decoder(input_ids, encoder_hidden_states=encoder_states, output_attentions=True, use_cache=False)
        finally:
            decoder.layers = all_layers
        return torch.stack(output.cross_attentions, 1)


def _clean_transcript(text: str) -> str:
    text = _ISOLATED_QUOTE_PATTERN.sub("", text).strip()
    return _PUNCTUATION_SPACE_PATTERN.sub("", text)


def _resize_image(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Resize one axis at a time, because a line is usually downsampled horizontally and upsampled vertically."""
    for new_width, new_height in ((width, image.shape[0]), (width, height)):
        is_downsampling = new_width * new_height < image.shape[0] * image.shape[1]
        interpolation = cv2.INTER_AREA if is_downsampling else cv2.INTER_LINEAR
        image = cv2.resize(image, (new_width, new_height), interpolation=interpolation)
    return image
