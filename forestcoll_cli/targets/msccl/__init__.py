"""MSCCL XML algorithm files."""
