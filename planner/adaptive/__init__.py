"""A campaign that runs itself: it learns its sources, plans, and orders, wave by wave."""
