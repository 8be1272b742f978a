"""Paths and URLs, safe writes, locks, version stamps and users' tables."""
