"""For every process of the tests: garbage collection as torch loads and unloads is a quarter of a short one."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
