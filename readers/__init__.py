"""Reading datasets. The public modules are `shardkit.readers.jax` and `shardkit.readers.torch`."""
