"""Our own lattice Boltzmann benchmark: kernel generation, and the MPI program that runs the kernels."""
