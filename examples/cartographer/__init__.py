"""The Cartographer. Start reading at flow.py."""
