"""Input files: images, PDFs and words files."""
