// The spelling of Triton's operations. Most members print one, and return the name of its result.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "codegen/listing.h"
#include "codegen/spyre/chip.h"
#include "codegen/spyre/signature.h"

namespace logos::spyre {

std::string_view type_of(tile::Element element);

/// The expression, with {0}, {1} and {2} for its operands.
std::string_view spelling_of(tile::Primitive primitive, tile::Element element);

std::string sum_of(const std::string& a, const std::string& b);
std::string shape_of(Block block);
std::string dot_of(const std::vector<std::string>& operands);
int log2_of(int64_t power);

/// A block whose columns are being rearranged.
struct Columns {
  std::string name;
  int64_t lanes;
};

class TritonWriter {
 protected:
  explicit TritonWriter(Listing& out) : out_(out) {}

  std::string fresh_name(std::string_view prefix = "v") {
    return fmt::format("{}{}", prefix, out_.next_number());
  }

  /// Prints an expression under a new name, and gives the name.
  template <class... Values>
  std::string let(fmt::format_string<Values...> format, Values&&... values) {
    std::string name = fresh_name();
    out_.line("{} = {}", name, fmt::format(format, std::forward<Values>(values)...));
    return name;
  }

  /// A descriptor that holds the whole block, since IBM's lowering neither clips nor fills one.
  std::string describe(const Table& table, const std::string& base, const std::string& row,
                       const std::string& end_col, Block block);

  /// 0, 1, 2... in 32 bits, as one row or one column.
  std::string lane_numbers(Block block);

  /// The `lanes` columns from `offset` on, wrapping around at the block's edge.
  std::string cut(Columns block, int64_t offset, int64_t lanes);

  /// Concatenates pieces of equal width, and repeats them as needed to fill `lanes`.
  std::string side_by_side(std::vector<Columns> pieces, int64_t lanes);

  /// The transpose if the direction is Rows, so that rows can be rearranged as columns are.
  std::string turned(const std::string& name, tile::Direction direction);

  Listing& out_;
};

}  // namespace logos::spyre
