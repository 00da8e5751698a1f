"""Every public call through every kind of input and every option, one factor at a time."""
