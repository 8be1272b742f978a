"""The steps that join several methods on one slide: prepare, measure and summarise."""
