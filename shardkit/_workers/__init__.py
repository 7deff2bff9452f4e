"""Runs calls in worker processes, on this machine or on Ray. It knows nothing of what they do."""
