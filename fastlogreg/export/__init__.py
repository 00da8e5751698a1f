"""The forms that a fitted model takes outside this package: `saved`, `sql` and `scikit_learn`."""
