"""Ways to show a recording that need no terminal UI."""
