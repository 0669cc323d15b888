"""The job's processes on this host: finding, reading and sampling them."""
