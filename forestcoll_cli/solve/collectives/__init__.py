"""The three steps put together, for each kind of collective."""
