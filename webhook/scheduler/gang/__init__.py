"""Schedules gangs: plans them, holds their members until all have come, and sees to partial ones."""
