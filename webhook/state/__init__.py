"""What is known of the cluster: nodes, allocations, reservations, and what changed when."""
