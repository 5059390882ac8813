"""Flows as YAML and JSON-LD."""
