"""What stands behind `recurra.Trainer`."""
