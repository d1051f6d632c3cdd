"""Where samples come from: files, arrays, and Python objects."""
