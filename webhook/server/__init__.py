"""The HTTP servers of both roles."""
