"""Turn a process's spool into events and spans."""
