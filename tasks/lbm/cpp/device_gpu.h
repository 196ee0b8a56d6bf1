// This library may have its own copy of the runtime, so it is told the device as CuPy is.
LBM_API Error use_gpu(int device) {
  (void)LBM_RUNTIME(SetDevice)(device);
  return last_error();
}

// The widest load that a thread can make.
struct alignas(16) Chunk {
  real values[16 / sizeof(real)];
};

template <int streams>
__global__ void move_kernel(const Chunk* src, Chunk* dst, int64_t length, real factor) {
  const int64_t index = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index >= length) return;
  Chunk chunks[streams];
  LBM_UNROLL_ON_GPU
  for (int stream = 0; stream < streams; stream++) chunks[stream] = src[stream * length + index];
  LBM_UNROLL_ON_GPU
  for (int stream = 0; stream < streams; stream++) {
    for (real& value : chunks[stream].values) value *= factor;
    dst[stream * length + index] = chunks[stream];
  }
}

// The least that a sweep can cost: moves 1 or 4 runs of `length` values, as the sweep would but in order.
LBM_API Error move_values(const real* src, real* dst, int64_t length, int streams, double scale,
                          const Launch& launch) {
  const auto kernel = streams == 1 ? move_kernel<1> : move_kernel<4>;
  const int64_t chunks = length * sizeof(real) / sizeof(Chunk);
  const dim3 blocks(blocks_for(chunks, threads_per_block)), threads(threads_per_block);
  LBM_LAUNCH(kernel, blocks, threads, launch.stream)
  (reinterpret_cast<const Chunk*>(src), reinterpret_cast<Chunk*>(dst), chunks, real(scale));
  return last_error();
}
