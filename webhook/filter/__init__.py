"""Fit: which devices of which node a pod gets."""
