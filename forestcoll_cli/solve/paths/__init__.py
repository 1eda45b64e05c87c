"""Personal collectives, in which each piece of data has one receiver and follows a path."""
