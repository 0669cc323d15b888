"""What each command does. app.py imports one only when it is called, to keep start-up short."""
