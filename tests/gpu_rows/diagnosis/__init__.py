"""Finds the first kernel whose output is wrong, with references that share no code with the kernels."""
