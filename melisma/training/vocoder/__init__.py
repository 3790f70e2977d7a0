"""The vocoders' trainers, with their batches."""
