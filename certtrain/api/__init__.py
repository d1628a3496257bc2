"""The functions that users call, apart so that each imports only what it needs."""
