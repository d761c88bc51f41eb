"""Files that other programs may read, write or lock at the same time."""
