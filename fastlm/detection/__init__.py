"""Finding faces: the bundled detector, its training, and an adapter for YuNet."""
