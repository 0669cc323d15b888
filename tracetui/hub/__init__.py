"""Joining the hosts of a job: the hub, the collectors' links to it, and viewers."""
