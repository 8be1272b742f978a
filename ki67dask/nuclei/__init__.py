"""Finding and classifying nuclei with UV-Net."""
