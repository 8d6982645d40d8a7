"""The dashboard's server: its routes, and the guards before them."""
