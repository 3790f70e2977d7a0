"""For every process of the tests."""

import atexit
import gc
import signal

# Garbage collection as torch loads and unloads is a quarter of a short process.
gc.set_threshold(100_000)
atexit.register(gc.freeze)
# A shell's background job ignores Ctrl-C, and so would every command that the tests start from it.
signal.signal(signal.SIGINT, signal.default_int_handler)
