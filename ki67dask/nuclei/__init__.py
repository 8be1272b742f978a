"""Finding and classing nuclei with UV-Net."""
