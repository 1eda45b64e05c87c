"""What any layer may use: errors, units, files, processes and tables of integers."""
