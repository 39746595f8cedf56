"""A tiny TrOCR with random weights, and synthetic line images."""

import numpy as np

from vibertgrid_d2.ocr.word_splitter.attention_heads import AttentionHeadConfig, Head

MAX_POSITION_EMBEDDINGS = 40
DECODER_START_TOKEN_ID = 2
FOREGROUND_LEVEL = 30
_BACKGROUND_LEVEL = 235
_CHARACTER_WIDTH = 12
_STROKE_WIDTH = 4


def write_recognizer(directory):
    """Save the model, its tokenizer and a heads file, and return the path of the heads file.

    Args:
        directory: An existing output directory.
    """
    import torch
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    transformers.RobertaTokenizer(vocabulary, []).save_pretrained(directory)

    encoder_config = transformers.ViTConfig(
        hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=96, patch_size=8
    )
    decoder_config = transformers.TrOCRConfig(
        vocab_size=len(vocabulary),
        d_model=32,
        decoder_layers=3,
        decoder_attention_heads=2,
        decoder_ffn_dim=16,
        max_position_embeddings=MAX_POSITION_EMBEDDINGS,
        cross_attention_hidden_size=16,
        init_std=0.5,
        use_cache=False,
    )
    config = transformers.VisionEncoderDecoderConfig.from_encoder_decoder_configs(encoder_config, decoder_config)
    torch.manual_seed(0)
    model = transformers.VisionEncoderDecoderModel(config)
    model.generation_config.update(
        decoder_start_token_id=DECODER_START_TOKEN_ID, eos_token_id=vocabulary["</s>"], pad_token_id=vocabulary["<pad>"]
    )
    model.save_pretrained(directory)

    heads_path = directory / "heads.json"
    heads_path.write_text(AttentionHeadConfig(str(directory), [Head(0, 1, 0.0), Head(1, 0, 0.5)]).to_json())
    return str(heads_path)


def render_stroke_line(word_lengths, gap=30, slant=0.0, height=40):
    """Render a line with one stroke per character.

    Args:
        word_lengths: The character count of each word.
        gap: Additional space between words, in pixels.
        slant: Horizontal shift per pixel of height.
        height: The image height.

    Returns:
        The [height, W, 3] uint8 image, and the left and right edge of each word.
    """
    width = 80 + _CHARACTER_WIDTH * sum(word_lengths) + gap * len(word_lengths)
    image = np.full((height, width, 3), _BACKGROUND_LEVEL, np.uint8)
    rows = np.arange(8, height - 8)
    row_shifts = np.round(slant * (height / 2 - rows)).astype(int)
    spans = []
    word_left = 30
    for length in word_lengths:
        offsets = np.arange(_CHARACTER_WIDTH * length)
        stroke_offsets = offsets[offsets % _CHARACTER_WIDTH < _STROKE_WIDTH]
        columns = word_left + np.add.outer(row_shifts, stroke_offsets)
        image[rows[:, None], columns] = FOREGROUND_LEVEL
        spans.append((columns.min(), columns.max() + 1))
        word_left += _CHARACTER_WIDTH * length + gap
    return image, spans
