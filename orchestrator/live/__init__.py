"""A running study, as the terminal, a notebook and the dashboard show it."""
