"""How a worker reaches a shard: directly, by request, or one-sidedly."""
