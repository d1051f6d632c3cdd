"""The rows of `tests/gpu_check.py`, and what runs them. `table` lists them."""
