"""The files that certtrain writes and reads."""
