"""A crowd fitted from labels."""
