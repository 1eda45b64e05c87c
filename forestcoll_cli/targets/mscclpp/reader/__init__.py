"""Reads MSCCL++ plans: JSON to flat tables, and those to a Program."""
