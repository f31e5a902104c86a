"""`flopline doctor`: checks that prove an installation on the hardware at hand, through the public functions."""
