"""The result of aligning, and what it offers: crops, pose, smoothing and drawing."""
