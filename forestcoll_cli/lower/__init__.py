"""From a Forest to a Program, by named passes that all runtimes share. See pipeline.py."""
