"""Notes, keys, ranges, tuning and the mix."""
