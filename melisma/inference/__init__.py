"""Conversion: `Voice`, its stages and the mix."""
