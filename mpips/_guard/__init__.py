"""``mpips guard``: runs a launcher, passes warnings on to its ranks, and restarts a killed job."""
