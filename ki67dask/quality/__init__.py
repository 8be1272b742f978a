"""What on a slide could make its score wrong, and where."""
