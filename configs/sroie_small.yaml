# The small model on SROIE receipts, for a CPU.
_BASE_: Base-Small.yaml
DATASETS:
  TRAIN: [sroie/train]
  TEST: [sroie/test]
MODEL:
  SEM_SEG_HEAD:
    LOSS_WEIGHT: 1.0
VIBERTGRID:
  FIELDS: [company, "date:date", address, "total:amount"]
  LEXICON: True
  SOLVER:
    EPOCHS: 4.0
  SAMPLING:
    WORDS: [32, 32]
    HARD_WORDS: [16, 16]
    PIXELS: [128, 256, 128]
    HARD_PIXELS: [256, 256]
OUTPUT_DIR: output/sroie_small
