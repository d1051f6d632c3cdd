"""How each of a pipeline's stages changes its definition."""
