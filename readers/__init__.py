"""Reading datasets. The public modules are `jax`, `torch`, `transformers`, `video` and `schedule`."""
