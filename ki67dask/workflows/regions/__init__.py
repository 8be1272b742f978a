"""The steps of `regions`: a marker in tumour against normal tissue."""
