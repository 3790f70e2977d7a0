"""Base settings that a config can name in `base_config`."""
