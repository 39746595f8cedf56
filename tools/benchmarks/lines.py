"""Benchmark of `WordSplitter` against transformers' unmodified TrOCR."""

import random
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from faker import Faker
from PIL import Image, ImageDraw, ImageFont
from transformers import AutoTokenizer, VisionEncoderDecoderModel

from vibertgrid_d2.ocr.word_splitter.splitter import LINE_BATCH_SIZE, WordSplitter
from vibertgrid_d2.utils.env import get_font_path

if TYPE_CHECKING:  # tools/choose_heads.py imports this module and does not need Detectron2
    from benchmarks.context import BenchmarkContext, Row

_FONT_NAMES = ["DejaVuSans", "DejaVuSerif", "DejaVuSansMono"]
_FONT_SIZE = 30
_MARGIN = 6  # pixels
_TROCR_INPUT_SIZE = (384, 384)


def generate_line_images(count: int) -> Iterator[tuple[np.ndarray, list[dict[str, Any]]]]:
    """Generate reproducible images of printed text lines with six to ten words.

    Args:
        count: The number of lines.

    Yields:
        An [H, W, 3] RGB image, and the `text` and `box` of each word.
    """
    rng = random.Random(0)
    faker = Faker()
    faker.seed_instance(0)
    for _ in range(count):
        font = ImageFont.truetype(get_font_path(rng.choice(_FONT_NAMES)), _FONT_SIZE)
        texts = faker.words(rng.randint(5, 9))
        texts.append(f"{rng.random() * 100:.2f}")
        convert_case = rng.choice([str.upper, str.title])
        texts = [convert_case(text) for text in rng.sample(texts, len(texts))]

        image = Image.new("RGB", (2000, 50), "white")
        draw = ImageDraw.Draw(image)
        words = []
        x = _MARGIN
        for text in texts:
            draw.text((x, _MARGIN), text, "black", font)
            box = draw.textbbox((x, _MARGIN), text, font)
            words.append({"text": text, "box": box})
            x = int(box[2]) + rng.randint(8, 24)
        yield np.asarray(image)[:, :x], words


def benchmark_word_splitter(context: "BenchmarkContext") -> Iterator["Row"]:
    """Time `WordSplitter` and TrOCR on one batch of generated lines, in mean ms per line.

    Args:
        context: Supplies the device.
    """
    images = []
    transcripts = []
    for image, words in generate_line_images(LINE_BATCH_SIZE):
        images.append(image)
        transcripts.append(" ".join(word["text"] for word in words))

    splitter = WordSplitter(device=str(context.device))
    model_name = splitter.head_config.name
    baseline = VisionEncoderDecoderModel.from_pretrained(model_name).to(context.device)
    baseline.set_attn_implementation("eager")  # the only implementation that returns attention weights
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    resized_images = np.stack([np.asarray(Image.fromarray(image).resize(_TROCR_INPUT_SIZE)) for image in images])
    pixel_values = torch.from_numpy(resized_images).permute(0, 3, 1, 2).to(context.device) / 127.5 - 1
    token_ids = tokenizer(transcripts, padding=True, return_tensors="pt").input_ids.to(context.device)

    cases = {
        "with a transcript": (lambda: baseline(pixel_values, token_ids, output_attentions=True).logits, transcripts),
        "without a transcript": (lambda: baseline.generate(pixel_values, max_new_tokens=64), None),
    }
    splitter(images[:1], transcripts[:1])  # warm-up
    for case_name, (run_baseline, case_transcripts) in cases.items():
        start_time = time.perf_counter()
        with torch.inference_mode():
            run_baseline().cpu()
        baseline_ms = 1000 * (time.perf_counter() - start_time) / LINE_BATCH_SIZE

        start_time = time.perf_counter()
        splitter(images, case_transcripts)
        splitter_ms = 1000 * (time.perf_counter() - start_time) / LINE_BATCH_SIZE
        yield {
            "case": case_name,
            "TrOCR float32, ms": baseline_ms,
            "WordSplitter, ms": splitter_ms,
            "speedup": baseline_ms / splitter_ms,
        }
