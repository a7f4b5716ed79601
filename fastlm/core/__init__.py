"""Plain data, and the gates that it passes before a kernel sees it."""
