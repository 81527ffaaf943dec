"""Reads users' tables, and turns them into cases."""
