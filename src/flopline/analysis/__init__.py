"""What results mean. Everything here is a function of results alone."""
