"""What the released commit gives, as digests. `python -m golden` prints them for the gpuloader that it imports."""
