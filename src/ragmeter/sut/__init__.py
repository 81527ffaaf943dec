"""Asks the system under test."""
