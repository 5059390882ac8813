"""The public object, and what it gives back."""
