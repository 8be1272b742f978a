"""The deep-zoom viewer: its layers, its server and its page."""
