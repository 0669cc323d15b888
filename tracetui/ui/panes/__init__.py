"""The lower half of the screen. A pane turns the moment into lines; one widget scrolls whichever is chosen."""
