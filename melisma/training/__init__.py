"""The training loop, its collaborators and the trainers built on it."""
