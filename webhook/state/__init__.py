"""What is known of the cluster: nodes, grants, bookings, and what changed when."""
