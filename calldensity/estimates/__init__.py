"""From a review to numbers with intervals."""
