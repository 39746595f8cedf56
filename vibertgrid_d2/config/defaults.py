"""The plugin's config keys, and the Detectron2 defaults that it overrides.

Tables and symbols in the comments refer to the ViBERTgrid paper.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # a worker imports this module, and needs no config library
    from fvcore.common.config import CfgNode

VIBERTGRID_DEFAULTS: dict[str, Any] = {
    # Entries are `name`, `name:amount` or `name:date`. If empty, the fields are inferred from the training labels.
    "FIELDS": [],
    # For fine-tuning: `New=Old` initializes the classifiers of field New from those of field Old in MODEL.WEIGHTS.
    "RENAMED_FIELDS": [],
    # auto, float32, bfloat16 or float16. auto is bfloat16 where the hardware supports it. float32 excludes TF32.
    "PRECISION": "auto",
    # Standard deviation of the Gaussian initialization of new layers. 0 selects variance-preserving initialization
    # and an identity early fusion, which suits short schedules.
    "INIT_STD": 0.01,
    # L2 uses every field word, and gives each field of a page the same weight regardless of its word count.
    "BALANCE_FIELDS": False,
    # `module:attribute` of a custom OCR engine. It names code, so a model directory never stores it.
    "OCR_ENGINE": "",
    # The script or language of the built-in OCR. Empty selects the bundled model.
    "OCR_LANGUAGE": "",
    # Whether a PDF's text layer is used: auto verifies it against the rendered page, always trusts it, never runs OCR.
    "TEXT_LAYER": "auto",
    # Split lines into words by `characters`, or by the `attention` of a recognizer, which then also does the OCR.
    "LINE_SPLITTER": "characters",
    # For `attention`: handwritten, printed, or the path of an attention heads file.
    "RECOGNISER": "handwritten",
    # Correct text fields to the spelling of the training records. The model directory then stores those values.
    "LEXICON": False,
    "HOLDOUT": {
        # The fraction of DATASETS.TRAIN that is held out for evaluation and confidence calibration.
        "FRACTION": 0.0,
        "SEED": 0,
    },
    "VALUES": {
        # DMY, MDY or YMD, and "." or ",": resolve values that the rest of a document leaves ambiguous.
        "DATE_ORDER": "",
        "DECIMAL_MARK": "",
        # The same two conventions as inferred from the training labels. Training writes this key.
        "LEARNED": ["", ""],
    },
    "INPUT": {
        # The network's input size in inference. Detectron2's INPUT.MIN_SIZE_TEST stays 0, so OCR gets full resolution.
        "MIN_SIZE_TEST": 512,
        "MAX_SIZE_TEST": 800,
        # Crop the margins around the words before resizing.
        "CROP_TO_TEXT": True,
        # Maximum inference batch size. 0 selects 1 on a CPU and 16 on a GPU.
        "PAGES_PER_BATCH": 0,
    },
    # Data augmentation, which reduces memorization of the training documents.
    "AUGMENT": {
        # Probability that a text field is replaced by its value on another page.
        "SWAPPED_VALUES": 0.0,
        # Mean fractions of words that are replaced by a similar word of another page, and that get an OCR error.
        "BORROWED_WORDS": 0.0,
        "MISREAD_WORDS": 0.0,
        # Mean fraction of rows that is dropped, among those that are not near a value.
        "DROPPED_ROWS": 0.0,
        # Maximum rotation in degrees.
        "SKEW": 0.0,
    },
    "TEXT": {
        # False builds an image-only model (table 5).
        "ENABLED": True,
        # A Hugging Face model name or a directory.
        "NAME": "google-bert/bert-base-uncased",
        "PRETRAINED": True,
        # Keep only this many layers; 0 keeps all (table 8).
        "LAYERS": 0,
        # "Fixed T" of tables 4 and 5.
        "FROZEN": False,
        # False disables the encoder's dropout, which speeds up convergence in a short run.
        "DROPOUT": True,
        # Add embeddings of each line's position, start and end. LayoutLM then gets the line's box for each word.
        "LINES": False,
        # Tokens per window, without [CLS] and [SEP].
        "WINDOW": 510,
        # L: at most this many random windows per page are backpropagated.
        "GRADIENT_WINDOWS": 10,
    },
    "CNN": {
        # False classifies the word embeddings directly (table 6).
        "ENABLED": True,
        # The name of a timm ResNet, or `compact` for a narrow ResNet with a 4x4 stem and no pretrained weights.
        "NAME": "resnet18d.ra2_in1k",
        "PRETRAINED": True,
        # For `compact`: the channel and block counts of the stages C2 to C5.
        "CHANNELS": (16, 64, 96, 128),
        "BLOCKS": (1, 2, 2, 2),
        # False replaces the image with zeros (table 5).
        "USE_IMAGE": True,
        # Channel count of P_fuse.
        "FUSE_CHANNELS": 256,
    },
    "FUSION": {
        # Table 8.
        "EARLY": True,
        "LATE": True,
        # C2, C3 or C4, which give the grid a stride S of 4, 8 or 16 (table 7).
        "STAGE": "C3",
    },
    # Sample counts per page.
    "SAMPLING": {
        # L1: random field words, and other words.
        "WORDS": (64, 64),
        # L2: the field words and other words with the highest loss.
        "HARD_WORDS": (32, 32),
        # L_AUX-1: random pixels outside words, in field words, and in other words.
        "PIXELS": (256, 512, 256),
        # L_AUX-2: the pixels with the highest loss in field words, and in other words.
        "HARD_PIXELS": (512, 512),
    },
    "SOLVER": {
        # SOLVER.MAX_ITER overrides the run length, and scales the warm-up and the decay schedule with it.
        "EPOCHS": 33.0,
        # Minimum iteration count, for small datasets.
        "MIN_ITER": 0,
        "WARMUP_EPOCHS": 1.0,
        # Interval at which the learning rate of the CNN and heads is multiplied by SOLVER.GAMMA.
        "DECAY_EPOCHS": 15.0,
        # SGD or AdamW, for the CNN and heads. Their learning rate, Lr-V, is SOLVER.BASE_LR (table 4).
        "OPTIMIZER": "SGD",
        # The same for the text encoder; TEXT_LR is Lr-T.
        "TEXT_OPTIMIZER": "AdamW",
        "TEXT_LR": 2e-5,
        "TEXT_WEIGHT_DECAY": 0.01,
        # AdamW hyperparameters.
        "BETAS": (0.9, 0.999),
        "EPSILON": 1e-8,
        # Maximum pages per forward pass on a device. Gradients accumulate up to SOLVER.IMS_PER_BATCH.
        # 0 selects 2 on a CPU, and on a GPU as many as fit in its memory.
        "IMS_PER_PASS": 0,
        # Number of periodic checkpoints to keep.
        "KEEP_CHECKPOINTS": 2,
    },
}

HOLDOUT_NAME = "holdout"  # the dataset name of the held-out part of DATASETS.TRAIN
COMPACT_RESNET_NAME = "compact"
STRIDES = {"C2": 4, "C3": 8, "C4": 16, "C5": 32}  # by ResNet stage

DETECTRON2_OVERRIDES: dict[str, Any] = {
    "MODEL.META_ARCHITECTURE": "ViBERTgrid",
    "MODEL.BACKBONE.NAME": "build_vibertgrid_backbone",
    "MODEL.BACKBONE.FREEZE_AT": 0,
    "MODEL.RESNETS.NORM": "SyncBN",  # plain BN in one process
    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],  # in RGB order, regardless of INPUT.FORMAT
    "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
    "MODEL.ROI_HEADS.NAME": "WordHead",
    "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION": 7,
    "MODEL.ROI_BOX_HEAD.NUM_CONV": 2,
    "MODEL.SEM_SEG_HEAD.NAME": "FieldSegmentationHead",
    "MODEL.SEM_SEG_HEAD.CONVS_DIM": 256,  # its LOSS_WEIGHT is lambda, and 0 removes the head
    "INPUT.MIN_SIZE_TRAIN": (320, 416, 512, 608, 704),
    "INPUT.MAX_SIZE_TRAIN": 800,
    "INPUT.MIN_SIZE_TEST": 0,
    "INPUT.RANDOM_FLIP": "none",
    "DATALOADER.ASPECT_RATIO_GROUPING": False,
    "SOLVER.WEIGHT_DECAY_BIAS": None,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.AMP.ENABLED": True,  # False trains in float32, regardless of VIBERTGRID.PRECISION
    # At these values, the three keys are derived from the epoch counts in VIBERTGRID.SOLVER.
    "SOLVER.MAX_ITER": 0,
    "SOLVER.WARMUP_ITERS": -1,
    "SOLVER.STEPS": (),
    "SEED": 0,
}


def flatten_config(node: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf.

    Args:
        node: A config or a nested dict.
        prefix: Prepended to each key.
    """
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def get_pages_per_batch(cfg: "CfgNode") -> int:
    """Return the inference batch size that `cfg` selects."""
    default = 1 if cfg.MODEL.DEVICE == "cpu" else 16
    return cfg.VIBERTGRID.INPUT.PAGES_PER_BATCH or default
