"""The records that pass between the layers, and that are stored."""
