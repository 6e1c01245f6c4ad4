"""Pure plans for pods that need room made: preemption, reservations, moves and drains."""
