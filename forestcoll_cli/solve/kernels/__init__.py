"""The inner loops: in C++, and in Python for reference."""
