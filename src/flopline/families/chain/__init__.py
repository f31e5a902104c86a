"""One linear layer applied many times."""
