"""Drive the model, the diagnosis and the recording together, for one host or several."""
