# A small network and a short schedule for a CPU. The fields are inferred from the labels.
_BASE_: Base-ViBERTgrid.yaml
MODEL:
  FPN:
    OUT_CHANNELS: 48
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 3
    NUM_CONV: 1
    CONV_DIM: 64
    FC_DIM: 256
  SEM_SEG_HEAD:
    CONVS_DIM: 16
    LOSS_WEIGHT: 0.0  # with many fields, the segmentation loss slows convergence in a short run
INPUT:
  MIN_SIZE_TRAIN: [320, 352, 384]
  MAX_SIZE_TRAIN: 640
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_NORM: 0.0
  LR_SCHEDULER_NAME: WarmupCosineLR
  CLIP_GRADIENTS:
    ENABLED: True
    CLIP_TYPE: full_model
    CLIP_VALUE: 5.0
VIBERTGRID:
  INIT_STD: 0.0
  BALANCE_FIELDS: True
  INPUT:
    MIN_SIZE_TEST: 352
    MAX_SIZE_TEST: 640
    CROP_TO_TEXT: True
  TEXT:
    NAME: intfloat/e5-small-v2
    LAYERS: 4
    DROPOUT: False
    LINES: True
  CNN:
    NAME: compact
    FUSE_CHANNELS: 48
  SOLVER:
    EPOCHS: 6.0
    MIN_ITER: 300
    WARMUP_EPOCHS: 0.3
    OPTIMIZER: AdamW
    TEXT_LR: 3.0e-4
