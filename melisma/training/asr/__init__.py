"""The recogniser's trainer, with its corpus, batches and previews."""
