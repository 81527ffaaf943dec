"""Measures a judge against labels, and corrects its pass rates with them."""
