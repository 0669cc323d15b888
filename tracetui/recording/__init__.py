"""The recording file: its blocks, and how it is written and read."""
