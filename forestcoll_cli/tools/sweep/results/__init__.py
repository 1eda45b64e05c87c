"""What a sweep stores and writes."""
