"""Starting, supervising and ending the job. It is on the way to every start, so it imports little."""
