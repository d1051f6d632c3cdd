"""Shards that are known only by their counts until a rank needs them."""
