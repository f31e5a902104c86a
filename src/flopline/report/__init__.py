"""What people read: the terminal's tables, and HTML pages that are one file each and need no network."""
