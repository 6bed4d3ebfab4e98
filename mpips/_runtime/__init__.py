"""The roles of a job: scheduler, servers and workers."""
