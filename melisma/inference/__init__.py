"""Whole-song conversion."""
