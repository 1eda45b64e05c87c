"""Finds rings on the routes that a runtime takes."""
