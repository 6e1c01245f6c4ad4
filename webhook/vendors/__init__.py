"""Chip data: one module a vendor."""
