"""Dataset listing, labeling, augmentation and loading."""
