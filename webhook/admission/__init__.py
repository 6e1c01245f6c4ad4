"""Mutation and validation, with no cluster state."""
