# The paper's model on SROIE receipts, for which the paper halves the sample counts.
_BASE_: Base-ViBERTgrid.yaml
DATASETS:
  TRAIN: [sroie/train]
  TEST: [sroie/test]
VIBERTGRID:
  FIELDS: [company, "date:date", address, "total:amount"]
  LEXICON: True
  SAMPLING:
    WORDS: [32, 32]
    HARD_WORDS: [16, 16]
    PIXELS: [128, 256, 128]
    HARD_PIXELS: [256, 256]
OUTPUT_DIR: output/sroie
