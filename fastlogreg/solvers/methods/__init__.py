"""One method a file. `newton`, `lbfgs` and `gd` propose steps to the loop in `descent`; `sdca` has its own."""
