// The parity is a template argument so that all offsets are constants and `f` stays in registers.
template <bool collides, int parity>
__global__ void sweep_kernel(Grid grid, Box box, const real* src, real* dst, real omega) {
  const int x = box.begin[0] + blockIdx.x * blockDim.x + threadIdx.x;
  const int y = box.begin[1] + blockIdx.y * blockDim.y + threadIdx.y;
  const int z = box.begin[2] + blockIdx.z * blockDim.z + threadIdx.z;
  if (x >= box.end[0] || y >= box.end[1] || z >= box.end[2]) return;
  constexpr Places reads = read_places(parity), writes = write_places(parity);
  real f[Q], g[Q];
  LBM_UNROLL_ON_GPU
  for (int q = 0; q < Q; q++) f[q] = src[address(grid, reads.of[q], x, y, z)];
  if (collides) collide(f, g, omega);
  LBM_UNROLL_ON_GPU
  for (int q = 0; q < Q; q++) dst[address(grid, writes.of[q], x, y, z)] = collides ? g[q] : f[q];
}

template <bool collides>
Error sweep_box(const Grid& grid, const Box& box, int step, const real* src, real* dst, real omega,
                const Launch& launch) {
  const auto kernel = step % 2 == 0 ? sweep_kernel<collides, 0> : sweep_kernel<collides, in_place ? 1 : 0>;
  const dim3 threads(launch.block[0], launch.block[1], launch.block[2]);
  const dim3 blocks(blocks_for(box.end[0] - box.begin[0], threads.x), blocks_for(box.end[1] - box.begin[1], threads.y),
                    blocks_for(box.end[2] - box.begin[2], threads.z));
  LBM_LAUNCH(kernel, blocks, threads, launch.stream)(grid, box, src, dst, omega);
  return last_error();
}
