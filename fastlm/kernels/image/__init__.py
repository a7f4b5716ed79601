"""From a photo's pixels to canvases, descriptors and crops."""
