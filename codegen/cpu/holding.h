// Which tiles a CPU task keeps in its scratch memory. The rest are computed a vector at a time,
// inside the one loop that uses them.
#pragma once

#include <vector>

#include "codegen/cpu/processor.h"
#include "ir/tile.h"

namespace logos::cpu {

/// For each value of the part, whether it is held in scratch memory.
std::vector<bool> held_tiles(const tile::Kernel& kernel, const tile::Part& part,
                             const Processor& processor);

/// Whether the next value of a loop-carried tile can overwrite the current one, element by element.
bool updates_in_place(const tile::Part& part, const std::vector<bool>& held, const tile::Loop& loop,
                      size_t which);

/// Whether a Dot reads its right side along the depth, summing across lanes at the end. That suits
/// a few rows against a transposed tile, which would cost more to transpose than to multiply.
bool sums_across_lanes(const tile::Part& part, const tile::Instruction& dot);

/// Whether a Dot of many rows transposes its right operand itself, one cache-sized slab at a time.
/// Transposing a long inner dimension all at once would overflow the caches.
bool turns_by_slabs(const tile::Kernel& kernel, const tile::Part& part,
                    const tile::Instruction& dot, const Processor& processor);

/// Whether a Gather is just a load with a row stride and a column stride.
bool is_strided_load(const tile::Part& part, const tile::Instruction& tile);

/// Whether a tile is large enough to be transposed in registers, rather than element by element.
bool is_turned_in_squares(const tile::Type& type);

/// Whether a load is one of several, side by side, that take all of their buffer's columns.
bool takes_whole_rows(const tile::Kernel& kernel, const tile::Part& part,
                      const tile::Instruction& load);

/// The layout of the buffer that a tile is loaded from, if that is in a block format; or else null.
const Layout* block_layout_of(const tile::Kernel& kernel, const tile::Instruction& tile);

/// Whether a Dot's right side is panels of a block format.
bool has_block_weights(const tile::Kernel& kernel, const tile::Part& part,
                       const tile::Instruction& dot);

/// Whether its left operand is also whole blocks of Q8_0, so that it can use int8 instructions.
bool multiplies_bytes(const tile::Kernel& kernel, const tile::Part& part,
                      const tile::Instruction& dot);

}  // namespace logos::cpu
