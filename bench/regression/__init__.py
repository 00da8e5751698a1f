"""Catch slowdowns, by ratios to reference operations and by pass counts. See docs/regression-suite.md."""
