"""When an optical fabric should rewire during a collective. docs/reconfiguring.md has the model."""
