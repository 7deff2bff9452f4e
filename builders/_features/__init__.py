"""Computations that recipes share: pictures, spectrograms, tokenizers."""
