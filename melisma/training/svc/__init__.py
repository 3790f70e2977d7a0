"""The voice's trainer, with its batches and previews."""
