"""The inner loops in plain Python. `solve/native/` repeats each of them in C++."""
