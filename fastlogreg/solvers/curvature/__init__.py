"""What the methods know of the Hessian: the matrix itself, cheap stand-ins for it, and how to solve with each."""
