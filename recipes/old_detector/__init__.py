"""The training of the bundled detector."""
