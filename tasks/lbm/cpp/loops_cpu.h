#ifndef LBM_AHEAD
#define LBM_AHEAD 4
#endif
// The hardware prefetcher cannot follow Q streams at once.
constexpr int prefetch_distance = LBM_AHEAD * line;

// Only a pull sweep writes whole, aligned lines that it has not read.
constexpr bool bypasses_cache = {{ (variant.streaming == "pull") | tojson }};

template <class Cell>
Error for_each(const Box& box, int layers, const Cell& cell, const Launch&) {
#pragma omp parallel for collapse(3) schedule(static) firstprivate(cell)
  for (int layer = 0; layer < layers; layer++)
    for (int z = box.begin[2]; z < box.end[2]; z++)
      for (int y = box.begin[1]; y < box.end[1]; y++)
        for (int x = box.begin[0]; x < box.end[0]; x++) cell(layer, x, y, z);
  return nullptr;
}

// Where each population of a run of cells is read and written.
struct Streams {
  const real* from[Q];
  real* to[Q];
};

// The hot loop, over whole cache lines.
template <bool collides>
__attribute__((noinline)) void update_lines(const Streams& __restrict__ streams, int begin, int end, real omega,
                                            bool to_field) {
  constexpr int vectors = line / lanes;
  for (int64_t x = begin; x < end; x += line) {
    Vector g[vectors][Q];
#pragma GCC unroll 1
    for (int v = 0; v < vectors; v++) {
      Vector f[Q];
#pragma GCC unroll 27
      for (int q = 0; q < Q; q++) {
        if (v == 0) __builtin_prefetch(streams.from[q] + x + prefetch_distance);
        if (v == 0 && !in_place && !bypasses_cache) __builtin_prefetch(streams.to[q] + x + prefetch_distance, 1);
        (collides ? f : g[v])[q] = load(streams.from[q] + x + v * lanes);
      }
      if (collides) collide(f, g[v], omega);
      if (bypasses_cache) continue;
#pragma GCC unroll 27
      for (int q = 0; q < Q; q++) store(streams.to[q] + x + v * lanes, g[v][q]);
    }
    if (!bypasses_cache) continue;
    // One line after another: there are too few write-combining buffers to keep Q part-written lines.
    if (to_field) {
#pragma GCC unroll 27
      for (int q = 0; q < Q; q++)
        for (int v = 0; v < vectors; v++) store_past_cache(streams.to[q] + x + v * lanes, g[v][q]);
    } else {
      for (int q = 0; q < Q; q++)
        for (int v = 0; v < vectors; v++) store(streams.to[q] + x + v * lanes, g[v][q]);
    }
  }
}

template <bool collides>
struct RowSweep {
  Grid grid;
  Places reads, writes;
  const real* src;
  real* dst;
  real omega;

  void operator()(int begin, int end, int y, int z) const {
    Streams row;
    for (int q = 0; q < Q; q++) {
      row.from[q] = src + row_start(grid, reads.of[q], y, z) + reads.of[q].dx;
      row.to[q] = dst + row_start(grid, writes.of[q], y, z) + writes.of[q].dx;
      // The first cell of the next row will need that row's last value.
      if (grid.wraps[0] && reads.of[q].dx < 0) __builtin_prefetch(row.from[q] + grid.stride_y + grid.cells[0]);
    }
    const int plain_begin = std::max(begin, grid.wraps[0]);
    const int plain_end = std::min(end, grid.cells[0] - grid.wraps[0]) / line * line;
    for (int x = begin / line * line; x < end;) {
      if (x >= plain_begin && x < plain_end) {
        update_lines<collides>(row, x, plain_end, omega, true);
        x = plain_end;
      } else {
        update_edge(row, x, std::max(begin - x, 0), std::min(end - x, line));
        x += line;
      }
    }
  }

  // The lane of the line at x whose neighbour along dx is at the other end of the row, or -1.
  int wrapping_lane(int x, int dx, int first, int last) const {
    const int lane = (dx < 0 ? 0 : grid.cells[0] - 1) - x;
    return grid.wraps[0] && dx != 0 && lane >= first && lane < last ? lane : -1;
  }

  // A line that the box covers in part, or that wraps around, goes through buffers on the stack.
  void update_edge(const Streams& row, int x, int first, int last) const {
    alignas(alignment) real before[Q][line], after[Q][line];
    const bool whole = last - first == line;
    Streams edge;
    for (int q = 0; q < Q; q++) {
      edge.from[q] = row.from[q] + x;
      edge.to[q] = whole && wrapping_lane(x, writes.of[q].dx, first, last) < 0 ? row.to[q] + x : after[q];
      const int lane = wrapping_lane(x, reads.of[q].dx, first, last);
      if (lane < 0) continue;
      __builtin_prefetch(edge.from[q] + prefetch_distance);
      std::memcpy(before[q], edge.from[q], sizeof before[q]);
      before[q][lane] = edge.from[q][lane - reads.of[q].dx * grid.cells[0]];
      edge.from[q] = before[q];
    }
    update_lines<collides>(edge, 0, line, omega, whole);
    for (int q = 0; q < Q; q++) {
      if (edge.to[q] != after[q]) continue;
      const int dx = writes.of[q].dx, lane = wrapping_lane(x, dx, first, last);
      if (lane >= 0) row.to[q][x + lane - dx * grid.cells[0]] = after[q][lane];
      const int begin = first + (lane >= 0 && dx < 0), end = last - (lane >= 0 && dx > 0);
      std::memcpy(row.to[q] + x + begin, after[q] + begin, (end - begin) * sizeof(real));
    }
  }
};

template <bool collides>
Error sweep_box(const Grid& grid, const Box& box, int step, const real* src, real* dst, real omega, const Launch&) {
  const RowSweep<collides> sweep_row{grid, read_places(step), write_places(step), src, dst, omega};
#pragma omp parallel
  {
#pragma omp for collapse(2) schedule(static) nowait
    for (int z = box.begin[2]; z < box.end[2]; z++)
      for (int y = box.begin[1]; y < box.end[1]; y++) sweep_row(box.begin[0], box.end[0], y, z);
    finish_stores();
  }
  return nullptr;
}
