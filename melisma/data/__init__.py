"""The singing corpus: discovery, slicing, the cache, splits and the report."""
