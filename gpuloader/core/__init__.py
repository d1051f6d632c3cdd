"""What everything else builds on: trees of fields, keyed random numbers, checks, buffers and threads."""
