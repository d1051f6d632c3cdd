"""What is to be done to images: the passes of a pipeline, the values drawn for a batch, and the job made of both."""
