# A few minutes of training, for `make demo`.
_BASE_: invoice_small.yaml
DATASETS:
  TEST: []
SOLVER:
  MAX_ITER: 1100
OUTPUT_DIR: output/demo/model
