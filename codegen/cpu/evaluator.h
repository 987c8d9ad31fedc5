// Computes one vector of any tile as straight-line code, back to the tiles that are in memory.
#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "codegen/cpu/blocks.h"
#include "codegen/cpu/sliding.h"
#include "codegen/cpu/vectors.h"

namespace logos::cpu {

/// What a task is given.
struct Frame {
  Values buffers;
  Values arguments;
  llvm::Value* scratch;
  llvm::Value* grid_row;
  llvm::Value* grid_col;
};

/// How far ahead of the current row a large tile is prefetched.
inline constexpr int64_t kTileRowsAhead = 8;

/// The class that writes the loops derives from this one, and fills in `scalars_` and `places_`.
class Evaluator {
 public:
  Evaluator(VectorBuilder& builder, const tile::Kernel& kernel, const tile::Part& part,
            const Frame& frame);

 protected:
  llvm::Value* evaluate(tile::ValueId id, const Cursor& at);

  /// Finds the loads and multiplications of any convolution filter in the block; see sliding.h.
  void find_filters(const std::vector<tile::ValueId>& block);

  /// No LLVM pass runs, so loop invariants are hoisted by hand. The first of these reads a tile of
  /// one element where it is defined. The second reads whatever `root` needs that is constant along
  /// a row, which is then reused until `end_row`.
  void read_if_one_item(tile::ValueId id);
  void begin_row(tile::ValueId root, llvm::Value* row);
  void end_row() { for_row_.clear(); }

  /// Where a Load or a Store starts, in a plain buffer or in one with a block format.
  Place in_buffer(int buffer, const tile::Instruction& access);
  BlockPlace in_blocks(int buffer, const tile::Instruction& access);
  BlockPlace in_blocks(const tile::Instruction& load);

  /// Where a Gather's strides count from.
  Place gathered_from(const tile::Instruction& gather);

  /// Such a tile is prefetched row by row: its rows are too short for the hardware prefetcher, and
  /// too many to fetch beforehand.
  bool is_large_tile_of_product(const tile::Type& type) const;

  VectorBuilder& builder_;
  const tile::Kernel& kernel_;
  const tile::Part& part_;
  const Frame& frame_;
  int lanes_;
  std::vector<bool> held_;
  Values scalars_;
  std::vector<Place> places_;  ///< Of the tiles that are in memory: held ones, and loads.

 private:
  llvm::Value* start_in_panels(const Layout& layout, llvm::Value* col);
  llvm::Value* vector_at(tile::ValueId id, const Cursor& at);
  llvm::Value* stored_at(tile::ValueId id, Cursor at);
  llvm::Value* slid(tile::ValueId id, const Cursor& at);
  llvm::Value* compute(const tile::Instruction& instruction, Cursor at);
  bool is_tap(tile::ValueId id) const;
  bool is_first_of_its_row(const tile::Instruction& gather);

  std::map<tile::ValueId, Slide> slides_;
  std::set<tile::ValueId> taps_;
  std::map<tile::ValueId, llvm::Value*> splats_;  ///< Of the tiles that are one element in memory.
  std::map<std::pair<tile::ValueId, llvm::Value*>, llvm::Value*> for_row_;

  // These three last for one call of `evaluate`.
  std::map<std::pair<tile::ValueId, Cursor>, llvm::Value*> evaluated_;
  std::map<std::pair<tile::ValueId, Cursor>, Values> stretches_;  ///< By a slide's first load.
  std::map<int, tile::ValueId> first_masks_;                      ///< By buffer.
};

}  // namespace logos::cpu
