"""Files that hold many samples: tar, TFRecord and Parquet."""
