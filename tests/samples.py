"""Generators of test data: tiny documents, text encoders and config settings."""

import csv
import json
import random
import string
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from reportlab.pdfgen.canvas import Canvas

from vibertgrid_d2.ocr.pages import arrange_words
from vibertgrid_d2.structures import BACKGROUND, Word
from vibertgrid_d2.utils.env import get_font_path

FIELDS = ["shop", "date:date", "total:amount"]
RECEIPT_SIZE = (420, 360)  # width and height in pixels

_FONT = ImageFont.truetype(get_font_path("DejaVuSans"), 22)
_BACKGROUND_COLOR = (255, 250, 235)
_TEXT_COLOR = (10, 10, 70)
_RECEIPT_LINE_SPACING = 45  # pixels
_WORD_HEIGHT = 16  # pixels, in `lay_out_words`
_PDF_DPI = 150
_SPECIAL_TOKENS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]"]


def lay_out_words(text, left=10, top=10, pitch=10, leading=24):
    """Return the words of multiline monospaced text, with characters `pitch` and lines `leading` pixels apart."""
    words = []
    for line_index, line in enumerate(text.splitlines()):
        column = 0
        for token in line.split():
            column = line.index(token, column)
            x = left + column * pitch
            y = top + line_index * leading
            words.append(Word.from_box(token, (x, y, x + len(token) * pitch, y + _WORD_HEIGHT)))
            column += len(token)
    return words


def create_page(words, size=(1000, 1000), number=1, exact_text=False):
    """Create a page with a white image of `size` (width, height). `words` is a list of words or multiline text."""
    if isinstance(words, str):
        words = lay_out_words(words)
    width, height = size
    image = np.full((height, width, 3), 255, np.uint8)
    return arrange_page(image, words, number, exact_text)


def arrange_page(image, words, number=1, exact_text=False):
    """Create an upright page in reading order from an [H, W, 3] image and its words."""
    height, width = image.shape[:2]
    page = arrange_words(words, (width, height), number, exact_text)
    upright_image = np.ascontiguousarray(np.rot90(image, page.quarter_rotations))
    return replace(page, image=upright_image)


def rotate_words(words, degrees, upright_boxes):
    """Rotate words clockwise about the origin. With `upright_boxes`, replace their quads with bounding boxes."""
    angle = np.radians(degrees)
    rotation_matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    offset = 80  # keeps the rotated words on the page
    rotated_words = []
    for word in words:
        corners = np.reshape(word.quad, (4, 2)) @ rotation_matrix + offset
        rotated_words.append(Word.from_box(word.text, corners))
    if upright_boxes:
        return [Word.from_box(word.text, word.box) for word in rotated_words]
    return rotated_words


def get_texts(page):
    """Return the text of each word of a page."""
    return [word.text for word in page.words]


def generate_receipt_lines(seed):
    """Return the text lines and the record of a random receipt."""
    rng = random.Random(seed)
    shop_name = rng.choice(["Green", "Harbour", "Maple", "Corner"])
    shop_type = rng.choice(["Bakery", "Market", "Books"])
    shop = f"{shop_name} {shop_type}"
    day = rng.randint(13, 28)  # above 12, so that the date order is unambiguous
    month = rng.randint(1, 12)
    bread_price = rng.randint(100, 4000) / 100
    cheese_price = rng.randint(100, 4000) / 100
    total = f"{bread_price + cheese_price:.2f}"
    lines = [
        shop,
        f"Date {day}/{month:02}/2021",
        f"Bread {bread_price:.2f}",
        f"Cheese {cheese_price:.2f}",
        f"Total {total}",
        "Cash 100.00",
        "Thank you",
    ]
    return lines, {"shop": shop, "date": f"2021-{month:02}-{day}", "total": total}


def render_lines(lines):
    """Render text lines, and return the RGB image and the words."""
    image = Image.new("RGB", RECEIPT_SIZE, _BACKGROUND_COLOR)
    draw = ImageDraw.Draw(image)
    rng = random.Random("".join(lines))
    words = []
    for line_index, line in enumerate(lines):
        x = 30
        y = 25 + _RECEIPT_LINE_SPACING * line_index
        for token in line.split():
            draw.text((x, y), token, _TEXT_COLOR, _FONT)
            width = _FONT.getlength(token)
            padding = rng.randint(-2, 5)  # OCR engines differ in the padding of their word boxes
            words.append(Word.from_box(token, (x, y + 2 - padding, round(x + width), y + 24 + padding)))
            x = round(x + width + 12)
    return image, words


def generate_receipt(seed):
    """Return the image, the words and the record of a random receipt."""
    lines, record = generate_receipt_lines(seed)
    image, words = render_lines(lines)
    return image, words, record


def generate_first_page(seed):
    """Like `generate_receipt`, but without the total."""
    lines, record = generate_receipt_lines(seed)
    image, words = render_lines([*lines[:4], "", *lines[5:]])
    return image, words, record | {"total": None}


def generate_last_page(seed):
    """Like `generate_receipt`, but without the shop and the date."""
    lines, record = generate_receipt_lines(seed)
    image, words = render_lines(["", "", *lines[2:]])
    return image, words, record | {"shop": None, "date": None}


def write_words(path, words, labels=None):
    """Write a CSV words file. `labels` maps word texts to labels, and adds a `label` column."""
    header = ["left", "top", "right", "bottom", "text"]
    if labels:
        header.append("label")
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for word in words:
            row = [*word.box, word.text]
            if labels:
                row.append(labels.get(word.text, BACKGROUND))
            writer.writerow(row)


def write_document(directory, name, text, record=None, labels=None):
    """Write a blank image, a words file for multiline `text`, and optionally a record."""
    directory.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (800, 400), "white").save(directory / f"{name}.png")
    write_words(directory / f"{name}.csv", lay_out_words(text), labels)
    if record is not None:
        (directory / f"{name}.json").write_text(json.dumps(record))


def write_receipts(directory, seeds, generate_sample=generate_receipt):
    """Write an image, a words file and a record named `r{seed}` for each seed, and return `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        image, words, record = generate_sample(seed)
        image.save(directory / f"r{seed}.png")
        write_words(directory / f"r{seed}.csv", words)
        (directory / f"r{seed}.json").write_text(json.dumps(record))
    return directory


def write_pdf(path, pages, **canvas_options):
    """Write a PDF. Each page is a list of text lines, a PIL image, or a function that draws on the canvas."""
    width = _convert_pixels_to_points(RECEIPT_SIZE[0])
    height = _convert_pixels_to_points(RECEIPT_SIZE[1])
    canvas = Canvas(str(path), pagesize=(width, height), **canvas_options)
    for page in pages:
        canvas.setFont("Helvetica", 11)
        if isinstance(page, Image.Image):
            canvas.drawInlineImage(page, 0, 0, width, height)
        elif callable(page):
            page(canvas)
        else:
            for line_index, line in enumerate(page):
                baseline = _convert_pixels_to_points(46 + _RECEIPT_LINE_SPACING * line_index)
                canvas.drawString(_convert_pixels_to_points(30), height - baseline, line)
        canvas.showPage()
    canvas.save()
    return path


def _convert_pixels_to_points(pixels):
    return pixels * 72 / _PDF_DPI


def write_encoder(directory, model_type):
    """Save a two-layer `bert`, `roberta` or `layoutlm` model with random weights and a matching tokenizer."""
    import torch
    import transformers

    if model_type == "roberta":
        vocabulary_size = _write_bpe_tokenizer(directory)
    else:
        vocabulary_size = _write_wordpiece_tokenizer(directory)
    config = transformers.AutoConfig.for_model(
        model_type,
        vocab_size=vocabulary_size,
        max_position_embeddings=514,
        pad_token_id=_SPECIAL_TOKENS.index("[PAD]"),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    return directory


def _write_bpe_tokenizer(directory):
    """Save a byte-level tokenizer without merges, and return its vocabulary size."""
    import transformers
    from tokenizers import pre_tokenizers

    tokens = _SPECIAL_TOKENS + sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    tokenizer = transformers.RobertaTokenizer(
        vocab=vocabulary,
        merges=[],
        bos_token="[CLS]",
        cls_token="[CLS]",
        eos_token="[SEP]",
        sep_token="[SEP]",
        pad_token="[PAD]",
        unk_token="[UNK]",
        mask_token="[UNK]",
    )
    tokenizer.save_pretrained(directory)
    return len(tokens)


def _write_wordpiece_tokenizer(directory):
    """Save a tokenizer of single characters and the receipts' captions, and return its vocabulary size."""
    import transformers
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

    characters = string.ascii_lowercase + string.digits
    continuation_tokens = [f"##{character}" for character in characters]
    word_tokens = ["date", "total", "cash", "bread", "cheese", "thank", "you"]
    tokens = [*_SPECIAL_TOKENS, *characters, *string.punctuation, *continuation_tokens, *word_tokens]
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}

    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(_SPECIAL_TOKENS)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", vocabulary["[SEP]"]), ("[CLS]", vocabulary["[CLS]"]))
    tokenizer.enable_truncation(128)  # as in MiniLM's tokenizer.json
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)
    return len(tokens)


def get_tiny_settings(encoder_directory, device="cpu"):
    """Return the config settings of a tiny model that uses an encoder from `write_encoder`."""
    return {
        "VIBERTGRID.FIELDS": FIELDS,
        "VIBERTGRID.TEXT.NAME": str(encoder_directory),
        "VIBERTGRID.TEXT.LAYERS": 0,
        "VIBERTGRID.CNN.NAME": "test_resnet",
        "VIBERTGRID.CNN.PRETRAINED": False,
        "VIBERTGRID.CNN.FUSE_CHANNELS": 8,
        "VIBERTGRID.INPUT.MIN_SIZE_TEST": 96,
        "VIBERTGRID.INIT_STD": 0,
        "VIBERTGRID.LEXICON": False,
        "VIBERTGRID.PRECISION": "float32",
        "MODEL.DEVICE": device,
        "MODEL.FPN.OUT_CHANNELS": 8,
        "MODEL.ROI_BOX_HEAD.CONV_DIM": 8,
        "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
        "MODEL.SEM_SEG_HEAD.CONVS_DIM": 8,
        "INPUT.MIN_SIZE_TRAIN": [80, 96],
        "SOLVER.IMS_PER_BATCH": 2,
        "DATALOADER.NUM_WORKERS": 0,
        "DATASETS.TEST": [],
    }


def format_overrides(settings):
    """Convert a dict of config settings to the command-line arguments `KEY VALUE KEY VALUE ...`."""
    arguments = []
    for key, value in settings.items():
        arguments += [key, str(value)]
    return arguments
