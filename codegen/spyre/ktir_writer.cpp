#include "codegen/spyre/ktir_writer.h"

#include <fmt/ranges.h>

#include <cmath>

#include "codegen/spyre/spelling.h"

namespace logos::spyre {
namespace {

std::string access_type(Block block) {
  return fmt::format("!ktdp.access_tile<{}x{}xindex>", block.rows, block.cols);
}

std::string types_of(const std::vector<Carried>& carried) {
  std::vector<std::string> types;
  types.reserve(carried.size());
  for (const Carried& value : carried) types.push_back(value.type);
  return fmt::to_string(fmt::join(types, ", "));
}

}  // namespace

std::string KtirWriter::index(int64_t value) {
  std::string name = fmt::format("%c{}", value);
  std::ranges::replace(name, '-', 'm');
  constants_[name] = fmt::format("{} : index", value);
  return name;
}

std::string KtirWriter::real(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  std::string name = fmt::format("%f{:08x}", bits);
  // MLIR has no other way to write an infinity or a NaN than by its bits.
  constants_[name] =
      (std::isfinite(value) ? decimal(value) : fmt::format("0x{:08X}", bits)) + " : f32";
  return name;
}

std::string KtirWriter::compute(std::string_view operation, const std::string& a,
                                const std::string& b) {
  if ((operation == "addi" || operation == "subi") && b == "%c0") return a;
  if (operation == "addi" && a == "%c0") return b;
  return let("arith.{} {}, {} : index", operation, a, b);
}

std::string KtirWriter::empty(TensorKind kind) { return let("tensor.empty() : {}", kind.text()); }

std::string KtirWriter::filled(int64_t value, TensorKind kind) {
  return let("arith.constant dense<{}> : {}", value, kind.text());
}

std::string KtirWriter::convert(std::string_view operation, const std::string& x, TensorKind from,
                                TensorKind to) {
  // ktir_cpu rejects a bitcast to a tensor type unless a space hides that type; it then takes f32.
  const std::string_view padding = operation == "bitcast" ? " " : "";
  return let("arith.{} {} : {} to tensor<{}x{}x{}{}>", operation, x, from.text(), to.block.rows,
             to.block.cols, to.element, padding);
}

std::string KtirWriter::select(const std::string& condition, const std::string& a,
                               const std::string& b, TensorKind kind) {
  return let("arith.select {}, {}, {} : {}, {}", condition, a, b,
             TensorKind{kind.block, "i1"}.text(), kind.text());
}

std::string KtirWriter::only_element(const std::string& x, TensorKind kind) {
  return let("tensor.extract {0}[{1}, {1}] : {2}", x, index(0), kind.text());
}

std::string KtirWriter::extract(const std::string& x, TensorKind kind, const std::string& row,
                                const std::string& col, Block piece) {
  if (piece == kind.block) return x;
  return let("tensor.extract_slice {}[{}, {}] [{}, {}] [1, 1] : {} to {}", x, row, col, piece.rows,
             piece.cols, kind.text(), TensorKind{piece, kind.element}.text());
}

std::string KtirWriter::broadcast(const std::string& x, TensorKind kind, Block block) {
  if (kind.block == block) return x;

  // linalg.broadcast adds axes, so those of size 1 are dropped first.
  const int64_t kept = kind.block.rows * kind.block.cols;
  const std::string narrow = kept == 1 ? fmt::format("tensor<{}>", kind.element)
                                       : fmt::format("tensor<{}x{}>", kept, kind.element);
  const std::string collapsed = let("tensor.collapse_shape {} [{}] : {} into {}", x,
                                    kept == 1 ? "" : "[0, 1]", kind.text(), narrow);
  std::vector<int> added;
  if (kind.block.rows == 1) added.push_back(0);
  if (kind.block.cols == 1) added.push_back(1);
  const TensorKind wide{block, kind.element};
  return structured("linalg.broadcast", collapsed, narrow, empty(wide), wide.text(),
                    fmt::format("dimensions = {}", added));
}

std::string KtirWriter::structured(std::string_view operation, const std::string& input,
                                   const std::string& input_type, const std::string& output,
                                   const std::string& output_type, std::string_view attribute) {
  std::string name = let("{} ins({} : {}) outs({} : {}) {}", operation, input, input_type, output,
                         output_type, attribute);
  body_.blank_line();  // ktir_cpu cannot otherwise tell where it ends.
  return name;
}

View KtirWriter::view(const std::string& base, const std::string& rows, const std::string& cols,
                      const std::string& stride, std::string_view element) {
  attributes_["#matrix"] =
      "affine_set<(d0, d1)[s0, s1] : (d0 >= 0, -d0 + s0 - 1 >= 0, d1 >= 0, -d1 + s1 - 1 >= 0)>";
  return {let("ktdp.construct_memory_view {}, sizes: [{}, {}], strides: [{}, 1] {{coordinate_set "
              "= #matrix, memory_space = #ktdp.memory_space<global>}} : memref<?x?x{}>",
              base, rows, cols, stride, element),
          element};
}

std::string KtirWriter::access(const View& view, const std::string& row, const std::string& col,
                               Block block) {
  const std::string set = fmt::format("#block_{}x{}", block.rows, block.cols);
  attributes_[set] =
      fmt::format("affine_set<(d0, d1) : (d0 >= 0, -d0 + {} >= 0, d1 >= 0, -d1 + {} >= 0)>",
                  block.rows - 1, block.cols - 1);
  attributes_["#row_major"] = "affine_map<(d0, d1) -> (d0, d1)>";
  return let(
      "ktdp.construct_access_tile {}[{}, {}] {{access_tile_set = {}, access_tile_order = "
      "#row_major}} : memref<?x?x{}> -> {}",
      view.name, row, col, set, view.element, access_type(block));
}

std::string KtirWriter::load(const View& view, const std::string& row, const std::string& col,
                             Block block) {
  return let("ktdp.load {} : {} -> {}", access(view, row, col, block), access_type(block),
             TensorKind{block, view.element}.text());
}

void KtirWriter::store(const std::string& x, const View& view, const std::string& row,
                       const std::string& col, Block block) {
  body_.line("ktdp.store {}, {} : {}, {}", x, access(view, row, col, block),
             TensorKind{block, view.element}.text(), access_type(block));
}

std::string KtirWriter::open_loop(const std::string& begin, const std::string& end, int64_t step,
                                  const std::vector<Carried>& carried) {
  std::string name = fresh_name();
  const std::string head =
      fmt::format("scf.for {} = {} to {} step {}", name, begin, end, index(step));
  if (carried.empty()) {
    body_.line("{} {{", head);
  } else {
    std::vector<std::string> results;
    std::vector<std::string> starts;
    for (const Carried& value : carried) {
      results.push_back(value.after);
      starts.push_back(fmt::format("{} = {}", value.inside, value.initial));
    }
    body_.line("{} = {} iter_args({}) -> ({}) {{", fmt::join(results, ", "), head,
               fmt::join(starts, ", "), types_of(carried));
  }
  body_.indent();
  return name;
}

void KtirWriter::close_loop(const std::vector<Carried>& carried,
                            const std::vector<std::string>& next) {
  if (!carried.empty()) body_.line("scf.yield {} : {}", fmt::join(next, ", "), types_of(carried));
  body_.outdent();
  body_.line("}}");
  body_.blank_line();  // ktir_cpu would take what follows for more of the loop.
}

std::string KtirWriter::module(const Signature& signature, int cores) const {
  Listing head(kIndentWidth, 0);
  for (const auto& [name, value] : attributes_) head.line("{} = {}", name, value);
  head.line("module {{");
  head.indent();
  head.line("func.func @{}(", signature.name);
  std::vector<std::string> groups;
  for (const std::vector<std::string>& group : signature.parameters()) {
    if (!group.empty()) groups.push_back(fmt::format("%{}: index", fmt::join(group, ": index, %")));
  }
  head.line("    {}", fmt::join(groups, ",\n      "));
  head.line(") attributes {{grid = [{}]}} {{", cores);
  head.indent();
  for (const auto& [name, value] : constants_) head.line("{} = arith.constant {}", name, value);
  return head.text() + body_.text() + "    return\n  }\n}\n";
}

}  // namespace logos::spyre
