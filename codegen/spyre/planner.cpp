#include "codegen/spyre/planner.h"

#include <fmt/ranges.h>

#include <set>

#include "codegen/spyre/chip.h"
#include "codegen/spyre/masks.h"
#include "ir/formats.h"

namespace logos::spyre {
namespace {

using namespace tile;

/// Below this a tile is one row or mostly padding, so halving it saves nothing.
constexpr int64_t kFewestTileElements = 1024;

/// Each row of a block takes whole sticks. Scalars are in registers.
int64_t bytes_of(const Type& type) {
  if (type.is_scalar) return 0;
  const Block block = block_of(type);
  const DType stored = type.element == Element::Int ? DType::I64 : DType::F32;
  const int64_t element_bytes = type.element == Element::Bool ? 1 : size_of(stored);
  return block.rows * round_up(block.cols * element_bytes, kStickBytes);
}

/// What the printers hold, beside an instruction's operands and result, while it runs.
int64_t working_bytes(const Part& part, const Instruction& value) {
  constexpr int64_t kCopiesInASlide = 3;
  if (value.is<Load, Concat>()) return kCopiesInASlide * bytes_of(value.type);
  if (value.is<Slice>()) return kCopiesInASlide * bytes_of(part[value.operands[0]].type);
  if (value.is<tile::Store>()) return bytes_of(part[value.operands[2]].type);
  if (value.is<Dot>()) return bytes_of(value.type);

  int64_t bytes = 0;
  if (value.is<Apply>()) {
    for (const ValueId operand : value.operands) {
      Type repeated = value.type;
      repeated.element = part[operand].type.element;
      if (block_of(part[operand].type) != block_of(repeated)) bytes += bytes_of(repeated);
    }
  }
  return bytes;
}

/// Walks a part backwards, keeping the set of values that are still to be read.
class Liveness {
 public:
  explicit Liveness(const Part& part) : part_(part) { walk(part.body); }

  int64_t peak() const { return peak_; }

 private:
  void walk(const std::vector<ValueId>& body) {
    for (size_t left = body.size(); left > 0; --left) {
      const ValueId id = body[left - 1];
      const Instruction& value = part_[id];
      if (value.is<Loop>()) walk_loop(value.as<Loop>());
      live_.insert(value.operands.begin(), value.operands.end());
      if (!value.is<Loop, tile::Store>()) live_.insert(id);

      int64_t bytes = working_bytes(part_, value);
      for (const ValueId held : live_) bytes += bytes_of(part_[held].type);
      peak_ = std::max(peak_, bytes);
      live_.erase(id);
    }
  }

  /// The first walk finds what the body reads from outside. That lives through every pass, and the
  /// second walk counts it.
  void walk_loop(const Loop& loop) {
    live_.insert(loop.carried.begin(), loop.carried.end());
    for (int walks = 0; walks < 2; ++walks) {
      live_.insert(loop.next.begin(), loop.next.end());
      walk(loop.body);
    }
    for (const ValueId carried : loop.carried) live_.erase(carried);
  }

  const Part& part_;
  std::set<ValueId> live_;
  int64_t peak_ = 0;
};

void check_buffers(const Kernel& kernel) {
  for (const auto& [name, layout, written] : kernel.buffers) {
    if (block_format(layout.dtype) != nullptr) {
      throw Error(fmt::format(
          "Spyre cannot hold {} as {}: KTIR has no integer narrower than 32 bits, and a block's "
          "quants and scales do not fill 128-byte sticks",
          name, name_of(layout.dtype)));
    }
    if (layout.rows > kMostRows) {
      throw Error(
          fmt::format("Spyre cannot hold {}: it has {} rows, and a descriptor counts at most {}",
                      name, layout.rows, kMostRows));
    }
    if (written && layout.dtype == DType::BF16) {
      throw Error(
          fmt::format("Spyre cannot write {} as bf16: KTIR's only 16-bit type is f16", name));
    }
  }
}

}  // namespace

Limits preferred_limits() {
  Limits limits;
  limits.workers = kCores;
  limits.max_tile_cols = 4096;
  limits.tile_elements = 1 << 15;
  limits.row_tile = {.rows = 16, .cols = 512};
  limits.vector_product = {.rows = 1, .cols = 128, .depth = 256};
  limits.block_product = {.rows = 64, .cols = 128, .depth = 128};
  limits.attention = {.rows = 64, .depth = 64};
  limits.packed_heads = 16;
  limits.decode_keys = 128;
  limits.row_alignment = kStickBytes;
  limits.sizes_are_arguments = true;
  limits.has_any_addressing = false;
  return limits;
}

int64_t scratchpad_bytes(const Kernel& kernel) {
  int64_t bytes = 0;
  const Kernel masked = with_masks(kernel);
  for (const Part& part : masked.parts) bytes = std::max(bytes, Liveness(part).peak());
  return bytes;
}

std::optional<Limits> tighter_limits(const Module& module, Limits limits) {
  for (const Kernel& kernel : module.kernels) {
    check_buffers(kernel);
    const int64_t bytes = scratchpad_bytes(kernel);
    if (bytes <= kScratchpadBytes) continue;
    if (limits.tile_elements <= kFewestTileElements) {
      throw Error(fmt::format(
          "Spyre cannot hold kernel {}: with its smallest tiles it needs {} bytes of scratchpad, "
          "and a core has {}. It computes:\n  {}",
          kernel.name, bytes, kScratchpadBytes, fmt::join(kernel.sentences, "\n  ")));
    }
    limits.tile_elements /= 2;
    return limits;
  }
  return std::nullopt;
}

}  // namespace logos::spyre
