"""What the page shows of every colony, whichever cells it has."""
