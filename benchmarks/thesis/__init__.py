"""The experiments of Kelly (2019), and some that it left for later."""
