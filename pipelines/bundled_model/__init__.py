"""The examples that the bundled model learns from. `pipelines/train_bundled_model.py` uses them."""
