"""The networks: tensors in and tensors out, with no files."""
