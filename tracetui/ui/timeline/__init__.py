"""The upper half of the screen: a lane for each replica, under a time axis."""
