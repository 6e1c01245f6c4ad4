"""What must hold of each parser for any input. See docs/faults.md."""
