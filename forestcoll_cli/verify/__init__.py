"""Proofs that a file computes its collective, whichever tool wrote it."""
