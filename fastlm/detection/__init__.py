"""Finding faces: the bundled detector, and an adapter for YuNet."""
