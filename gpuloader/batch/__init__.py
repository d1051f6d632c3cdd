"""What a pipeline's stages add up to, which samples make a step, and how a step becomes a batch."""
