"""Networks, training data and the one loop that trains them."""
