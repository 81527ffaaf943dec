"""From cases to a stored run, and what follows it. No Prefect is needed."""
