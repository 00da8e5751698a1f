"""What the user calls. Each checks its parameters, takes the data in, calls a solver and stores the result."""
