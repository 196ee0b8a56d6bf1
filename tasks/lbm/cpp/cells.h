// What the kernels other than the sweeps do to one cell. CPU loops and GPU threads both call these.

LBM_INLINE int shifted(const Grid& grid, int axis, int cell, int offset) {
  const int to = cell + offset, cells = grid.cells[axis];
  if (offset < 0 && grid.wraps[axis] && to < 0) return cells - 1;
  if (offset > 0 && grid.wraps[axis] && to == cells) return 0;
  return to;
}

LBM_INLINE int64_t row_start(const Grid& grid, Place place, int y, int z) {
  return grid.origin + place.slot * grid.stride_q + shifted(grid, 1, y, place.dy) * grid.stride_y +
         shifted(grid, 2, z, place.dz) * grid.stride_z;
}

LBM_INLINE int64_t address(const Grid& grid, Place place, int x, int y, int z) {
  return row_start(grid, place, y, z) + shifted(grid, 0, x, place.dx);
}

// The index of a cell in an array that is [layer][z][y][x] over the box.
LBM_INLINE int64_t dense_index(const Box& box, int layer, int x, int y, int z) {
  const int64_t plane = int64_t(layer) * (box.end[2] - box.begin[2]) + z - box.begin[2];
  const int64_t row = plane * (box.end[1] - box.begin[1]) + y - box.begin[1];
  return row * (box.end[0] - box.begin[0]) + x - box.begin[0];
}

int64_t volume(const Box& box) {
  int64_t cells = 1;
  for (int axis = 0; axis < 3; axis++) cells *= std::max(0, box.end[axis] - box.begin[axis]);
  return cells;
}

struct SetMacroscopic {
  Grid grid;
  Box box;
  Places places;
  real* field;
  const real* values;

  LBM_INLINE void operator()(int, int x, int y, int z) const {
    real macroscopic[4], g[Q];
    for (int i = 0; i < 4; i++) macroscopic[i] = values[dense_index(box, i, x, y, z)];
    equilibrium(macroscopic, g);
    LBM_UNROLL_ON_GPU
    for (int q = 0; q < Q; q++) field[address(grid, places.of[q], x, y, z)] = g[q];
  }
};

struct GetMacroscopic {
  Grid grid;
  Box box;
  Places places;
  const real* field;
  real* values;

  LBM_INLINE void operator()(int, int x, int y, int z) const {
    real f[Q], macroscopic[4];
    LBM_UNROLL_ON_GPU
    for (int q = 0; q < Q; q++) f[q] = field[address(grid, places.of[q], x, y, z)];
    moments(f, macroscopic);
    for (int i = 0; i < 4; i++) values[dense_index(box, i, x, y, z)] = macroscopic[i];
  }
};

template <bool moving>
struct Wall {
  Grid grid;
  Places written, to_read;
  bool leaves[Q], returns[Q];
  real* field;
  real velocity[3];

  LBM_INLINE void operator()(int, int x, int y, int z) const {
    constexpr bool needs_density = moving && compressible;
    real f[Q], g[Q];
    LBM_UNROLL_ON_GPU
    for (int q = 0; q < Q; q++)
      f[q] = needs_density || leaves[q] ? field[address(grid, written.of[q], x, y, z)] : real(0);
    moving ? reflect_moving(f, velocity, g) : reflect_at_rest(f, g);
    LBM_UNROLL_ON_GPU
    for (int q = 0; q < Q; q++)
      if (returns[q]) field[address(grid, to_read.of[q], x, y, z)] = g[q];
  }
};

// A message has one layer for each population that crosses.
template <bool packing>
struct Transfer {
  Grid grid;
  Box box;
  Places crossing;
  const real* from;
  real* to;

  struct Copy {
    const real* from;
    real* to;
  };

  LBM_INLINE Copy locate(int layer, int x, int y, int z) const {
    const int64_t in_field = address(grid, crossing.of[layer], x, y, z);
    const int64_t in_message = dense_index(box, layer, x, y, z);
    return {from + (packing ? in_field : in_message), to + (packing ? in_message : in_field)};
  }

  LBM_INLINE void operator()(int layer, int x, int y, int z) const {
    const Copy copy = locate(layer, x, y, z);
    *copy.to = *copy.from;
  }
};
