"""The sweep file, and the cases that it stands for."""
