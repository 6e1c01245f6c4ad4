"""Serves Kueue's admission check."""
