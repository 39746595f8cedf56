# Augmented SROIE receipts with LayoutLM-base and ResNet-18, and a held-out part that calibrates the confidence.
_BASE_: sroie_small.yaml
MODEL:
  FPN:
    OUT_CHANNELS: 64
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 7
    NUM_CONV: 2
  SEM_SEG_HEAD:
    CONVS_DIM: 32
INPUT:
  MIN_SIZE_TRAIN: [224, 256, 288]
  MAX_SIZE_TRAIN: 448
SOLVER:
  CHECKPOINT_PERIOD: 200
VIBERTGRID:
  HOLDOUT:
    FRACTION: 0.15
  INPUT:
    MIN_SIZE_TEST: 256
    MAX_SIZE_TEST: 448
  AUGMENT:
    SWAPPED_VALUES: 0.2
    BORROWED_WORDS: 0.15
    MISREAD_WORDS: 0.05
    DROPPED_ROWS: 0.15
    SKEW: 1.0
  TEXT:
    NAME: microsoft/layoutlm-base-uncased
    LAYERS: 0
  CNN:
    NAME: resnet18.a1_in1k
    FUSE_CHANNELS: 64
  SOLVER:
    EPOCHS: 6.0
    TEXT_LR: 5.0e-5
OUTPUT_DIR: output/sroie_best
