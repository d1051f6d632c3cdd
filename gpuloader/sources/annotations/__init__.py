"""Data sets whose images come with masks, boxes or keypoints."""
