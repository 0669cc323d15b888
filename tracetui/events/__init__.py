"""What is known about a job, as it is recorded: the event types and their kinds."""
