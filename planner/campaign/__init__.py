"""Whole campaigns: budgets and targets, running and watching them, rival rules and replay."""
