"""The networks between boxes."""
