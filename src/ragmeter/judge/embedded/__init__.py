"""The judge that runs in this process on small models, with no key."""
