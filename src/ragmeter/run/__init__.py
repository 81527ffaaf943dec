"""A run from start to finish, without Prefect."""
