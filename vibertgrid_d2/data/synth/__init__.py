"""Generator of synthetic invoices, labeled with the paper's 14 fields.

A seed determines an invoice through the sequence of random draws. Adding, removing or reordering a draw, even one whose
result is discarded, changes the generated datasets.
"""
