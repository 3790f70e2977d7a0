"""Plumbing that every layer uses: atomic writes, text, paths, downloads, devices and the console."""
