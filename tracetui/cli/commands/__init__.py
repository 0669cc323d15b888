"""What each command does. cli.py imports one only when it is called, to keep start-up short."""
