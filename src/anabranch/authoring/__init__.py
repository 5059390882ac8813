"""Flows written in Python. They compile to a model, and a catalog of the code that it names."""
