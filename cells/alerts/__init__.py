"""What the cells that send alerts share."""
