"""Flows as plain data, and what can be known about them without running anything."""
