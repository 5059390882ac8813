"""Walks flows: strands, and a module for each kind of placement."""
