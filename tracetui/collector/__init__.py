"""The process that takes the probes' events, diagnoses them and records them."""
