"""The results folder: its files, who may write them, and what can be done with it alone."""
