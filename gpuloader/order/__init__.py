"""Stages move ids, not payloads: each is a pure map from output positions to rows of the source."""
