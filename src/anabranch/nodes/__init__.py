"""The built-in nodes. They use nothing that a user's own cannot."""
