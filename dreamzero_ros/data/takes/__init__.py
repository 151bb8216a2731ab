"""Episodes for training, from a bag or from a recording."""
