"""Flows as diagrams: Mermaid, DOT, SVG and PNG."""
