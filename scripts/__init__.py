"""What ./dev runs. It uses the standard library alone."""
