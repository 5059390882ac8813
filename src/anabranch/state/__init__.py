"""States: how they are encoded, compared, copied and merged."""
