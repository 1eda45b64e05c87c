"""The algorithms that forests are compared with, as Schedules."""
