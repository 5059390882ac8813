"""Calls that run in an executor. The owner still orchestrates and journals."""
