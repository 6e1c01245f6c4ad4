"""Talks to the API server: its client, watches, events and leases."""
