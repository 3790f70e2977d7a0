"""Reading and writing audio files and devices."""
