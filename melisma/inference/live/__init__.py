"""Converting a voice as it is sung."""
