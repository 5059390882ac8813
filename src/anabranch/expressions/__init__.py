"""Sandboxed `{{ }}` expressions."""
