"""A seeded fault run on the real control plane, and its checker. See docs/faults.md."""
