template <class Cell>
LBM_INLINE void for_row(const Cell& cell, int layer, int begin, int end, int y, int z) {
  for (int x = begin; x < end; x++) cell(layer, x, y, z);
}

// Only the ends of a row can wrap. The rest is one piece, in the field as in the message.
template <bool packing>
LBM_INLINE void for_row(const Transfer<packing>& cell, int layer, int begin, int end, int y, int z) {
  cell(layer, begin, y, z);
  if (end - begin > 2) {
    const auto [from, to] = cell.locate(layer, begin + 1, y, z);
    std::memcpy(to, from, (end - begin - 2) * sizeof(real));
  }
  if (end - begin > 1) cell(layer, end - 1, y, z);
}

template <class Cell>
Error for_each(const Box& box, int layers, const Cell& shared, const Launch&) {
#pragma omp parallel
  {
    const Cell cell = shared;  // which the compiler then knows that no store can change
#pragma omp for collapse(3) schedule(static)
    for (int layer = 0; layer < layers; layer++)
      for (int z = box.begin[2]; z < box.end[2]; z++)
        for (int y = box.begin[1]; y < box.end[1]; y++) for_row(cell, layer, box.begin[0], box.end[0], y, z);
  }
  return nullptr;
}
