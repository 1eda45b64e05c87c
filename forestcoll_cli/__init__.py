"""Throughput-optimal collective schedules for GPU clusters."""
