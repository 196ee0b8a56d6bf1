"""Writing a site file from what SLURM says, and proving that it works."""
