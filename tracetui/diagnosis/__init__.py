"""Explain a job's faults: rules give facts, facts are joined into incidents, and incidents are put into words."""
