"""Runs forests and traffic patterns on real processes, through torch.distributed."""
