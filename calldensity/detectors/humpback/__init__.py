"""The convolutional network of Allen et al. 2021: its training, and scoring with it or Google's release."""
