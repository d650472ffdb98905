"""What a user would write without geobatch, as scripts that are timed whole."""
