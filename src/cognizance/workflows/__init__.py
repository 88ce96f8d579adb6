"""What each command does: read tables, call the recognizer, write the result."""
