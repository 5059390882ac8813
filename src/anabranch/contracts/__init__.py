"""What the runtime asks of the outside world."""
