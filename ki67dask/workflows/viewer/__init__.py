"""The steps of `view`: what the viewer shows of a folder of results."""
