"""Results for people: the sections that the terminal and the page share, pictures, and the page itself."""
