"""Sources and sinks for files of rows."""
