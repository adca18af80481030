"""What every room shares: type aliases, error messages, seeds, and opening and writing files."""
