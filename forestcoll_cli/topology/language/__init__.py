"""The YAML of topology files: its syntax, models and schema."""
