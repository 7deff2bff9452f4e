"""What `shardkit.ops` is made of. No framework is imported here: the one that made an array is loaded already."""
