"""Ways in and out: Spaces and Amphion."""
