// The spelling of KTIR's operations. Most functions print one and give the name of its result.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/listing.h"
#include "codegen/spyre/chip.h"
#include "codegen/spyre/signature.h"

namespace logos::spyre {

struct TensorKind {
  Block block;
  std::string_view element;

  std::string text() const {
    return fmt::format("tensor<{}x{}x{}>", block.rows, block.cols, element);
  }
};

/// A matrix in the card's memory.
struct View {
  std::string name;
  std::string_view element;
};

/// A tensor that a loop carries, with its names in the loop and after it.
struct Carried {
  std::string initial;
  std::string type;
  std::string inside;
  std::string after;
};

class KtirWriter {
 public:
  std::string fresh_name() { return fmt::format("%v{}", body_.next_number()); }

  template <class... Values>
  std::string let(fmt::format_string<Values...> format, Values&&... values) {
    std::string name = fresh_name();
    body_.line("{} = {}", name, fmt::format(format, std::forward<Values>(values)...));
    return name;
  }

  /// Scalar constants, each of which stands once at the top of the function.
  std::string index(int64_t value);
  std::string real(float value);

  /// `arith.OPERATION` on two indices.
  std::string compute(std::string_view operation, const std::string& a, const std::string& b);

  std::string empty(TensorKind kind);
  std::string filled(int64_t value, TensorKind kind);
  std::string convert(std::string_view operation, const std::string& x, TensorKind from,
                      TensorKind to);
  std::string select(const std::string& condition, const std::string& a, const std::string& b,
                     TensorKind kind);
  std::string only_element(const std::string& x, TensorKind kind);
  std::string extract(const std::string& x, TensorKind kind, const std::string& row,
                      const std::string& col, Block piece);
  std::string broadcast(const std::string& x, TensorKind kind, Block block);

  /// A linalg operation of one input.
  std::string structured(std::string_view operation, const std::string& input,
                         const std::string& input_type, const std::string& output,
                         const std::string& output_type, std::string_view attribute);

  View view(const std::string& base, const std::string& rows, const std::string& cols,
            const std::string& stride, std::string_view element);
  std::string load(const View& view, const std::string& row, const std::string& col, Block block);
  void store(const std::string& x, const View& view, const std::string& row, const std::string& col,
             Block block);

  /// Gives the name of the loop's index.
  std::string open_loop(const std::string& begin, const std::string& end, int64_t step,
                        const std::vector<Carried>& carried = {});
  void close_loop(const std::vector<Carried>& carried = {},
                  const std::vector<std::string>& next = {});

  /// All that was printed, as the body of the module's one function.
  std::string module(const Signature& signature, int cores) const;

 private:
  std::string access(const View& view, const std::string& row, const std::string& col, Block block);

  static constexpr int kIndentWidth = 2;
  Listing body_{kIndentWidth, 2};
  std::map<std::string, std::string> constants_;   ///< By name.
  std::map<std::string, std::string> attributes_;  ///< By name.
};

}  // namespace logos::spyre
