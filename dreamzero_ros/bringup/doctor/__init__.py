"""Finding what is wrong with a set-up. Nothing here moves anything."""
