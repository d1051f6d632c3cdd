"""From a column of a table to labels and classes."""
