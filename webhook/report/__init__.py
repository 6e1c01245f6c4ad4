"""One view of allocations, and what is told from it."""
