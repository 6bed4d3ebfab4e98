"""The applications behind ``mpips train``. They reach the servers by the public API alone."""
