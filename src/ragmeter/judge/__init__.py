"""The judges, behind one interface."""
