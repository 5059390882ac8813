"""Flows in other forms."""
