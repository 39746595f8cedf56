# The small model with the 14 invoice fields, for a CPU.
_BASE_: Base-Small.yaml
DATASETS:
  TRAIN: [invoice/train]
  TEST: [invoice/val]
INPUT:
  MIN_SIZE_TRAIN: [320, 352]
VIBERTGRID:
  SOLVER:
    EPOCHS: 1.0
    WARMUP_EPOCHS: 0.1
  FIELDS:
    - VendorName
    - VendorAddress
    - CustomerName
    - CustomerAddress
    - CustomerID
    - BillingAddress
    - ShippingAddress
    - InvoiceNumber
    - PONumber
    - InvoiceDate:date
    - DueDate:date
    - Subtotal:amount
    - TotalTax:amount
    - TotalAmount:amount
OUTPUT_DIR: output/invoice_small
