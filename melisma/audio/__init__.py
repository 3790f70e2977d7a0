"""Reading, writing and plain signal processing."""
