"""Ready profiles, and the sample golden set that `ragmeter init` writes."""
