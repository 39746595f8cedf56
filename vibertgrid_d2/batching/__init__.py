"""Conversion of encoded pages to tensors on a device, shared by the data loader and the model."""
