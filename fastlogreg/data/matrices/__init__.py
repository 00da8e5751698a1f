"""One way to store a feature matrix a file. `features` states what they all offer."""
