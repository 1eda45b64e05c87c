"""The kinds of case: for each, a model of its settings and a function that runs it."""
