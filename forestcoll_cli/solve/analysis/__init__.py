"""What limits a bound, and what upgrades and failures would do to it."""
