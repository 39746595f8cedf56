# The paper's model with its 14 invoice fields.
_BASE_: Base-ViBERTgrid.yaml
DATASETS:
  TRAIN: [invoice/train]
  TEST: [invoice/val]
VIBERTGRID:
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
OUTPUT_DIR: output/invoice
