"""Events, folded: who is in the job, what is in flight, and what each replica did when."""
