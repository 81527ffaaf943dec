"""The metrics: arithmetic over a row's evidence."""
