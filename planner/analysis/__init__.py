"""Policies beside each other, beside simpler rules, and on real labels."""
