"""One feature extraction for training, conversion and evaluation."""
