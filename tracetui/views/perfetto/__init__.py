"""The export in the Trace Event format, which Perfetto opens."""
