"""A live run's end of remote/: its socket, what it tells a viewer, and its part in a job."""
