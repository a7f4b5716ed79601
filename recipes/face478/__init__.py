"""Rebuilds face478 from open sources."""
