"""The symbolic execution of a Program. docs/proof.md gives the argument."""
