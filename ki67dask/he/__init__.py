"""Learning Ki67 from H&E."""
