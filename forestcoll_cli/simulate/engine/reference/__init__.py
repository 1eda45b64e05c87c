"""The engine in plain Python. ../native/ has the same in C++, and must agree bit for bit."""
