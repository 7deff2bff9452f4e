"""Runs first in each interpreter that a test starts. Garbage collections are a seventh of the time of its imports."""

import gc

gc.set_threshold(50_000)
