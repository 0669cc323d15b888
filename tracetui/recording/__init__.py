"""The recording file: its blocks, and how it is written, read and merged."""
