"""Lists and tables with a row for each image."""
