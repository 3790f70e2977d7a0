"""The training loop and its collaborators. Each trainer that is built on it has a folder here."""
