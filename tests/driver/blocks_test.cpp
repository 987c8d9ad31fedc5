// Kernels for block formats, on the CPU and the simulated GPUs, against the reference.
#include <doctest/doctest.h>

#include <cmath>
#include <cstring>
#include <random>

#include "codegen/cpu/processor.h"
#include "driver/compiler.h"
#include "ir/formats.h"
#include "ir/reference.h"

namespace logos {
namespace {

constexpr int64_t kDepth = 512;

/// Any bytes are a block, once its F16 fields are finite. `fill`, if given, is every other byte.
Tensor random_blocks(DType dtype, int64_t rows, std::optional<uint8_t> fill = std::nullopt) {
  const BlockFormat& format = *block_format(dtype);
  std::mt19937 random(rows);
  Tensor tensor(dtype, rows, kDepth);
  std::byte* bytes = tensor.mutable_bytes();
  for (int64_t index = 0; index < tensor.byte_size(); ++index)
    bytes[index] = static_cast<std::byte>(fill.value_or(random()));
  const bool ends_with_scale = format.name == "q6_k" || format.name == "q3_k";
  for (int64_t start = 0; start < tensor.byte_size(); start += format.bytes) {
    std::byte* halves = bytes + start + (ends_with_scale ? format.bytes - 2 : 0);
    if (dtype == DType::MXFP4) halves[0] = static_cast<std::byte>(110 + random() % 16);
    halves[1] = std::byte{0x1C};
    if (format.has_minima) halves[3] = std::byte{0x20};
  }
  return tensor;
}

Tensor random_reals(int64_t rows, int64_t cols) {
  std::mt19937 random(rows * cols);
  std::normal_distribution<float> normal;
  Tensor tensor(DType::F32, rows, cols);
  for (int64_t index = 0; index < tensor.size(); ++index) tensor.set_real(index, normal(random));
  return tensor;
}

struct Problem {
  Graph graph;
  Bindings bindings;

  NodeId input(const Tensor& data, DType dtype) {
    const auto slot = static_cast<int>(bindings.inputs.size());
    bindings.inputs.push_back(data);
    return graph.add({op::Input{slot, dtype},
                      {},
                      {dtype == DType::I64 ? Kind::Int : Kind::Real, data.rows(), data.cols()}});
  }
  NodeId weight(const Tensor& data) {
    return graph.add({op::Constant{data}, {}, {Kind::Real, data.rows(), data.cols()}});
  }
  NodeId result(Op op, std::vector<NodeId> operands, int64_t rows, int64_t cols) {
    const NodeId id = graph.add({std::move(op), std::move(operands), {Kind::Real, rows, cols}});
    graph.results.push_back({std::to_string(id), id});
    return id;
  }
  void project(NodeId x, const Tensor& weights) {
    result(op::Matmul{.out_by_in = true}, {x, weight(weights)}, graph[x].type.rows(),
           weights.rows());
  }

  /// `tolerance` is a share of each result's largest value.
  void check(double tolerance) const {
    const std::vector<Tensor> wanted = make_reference_engine()->prepare(graph)->run(bindings);
    for (const auto& [target, arch] :
         {std::pair{"cpu", "native"}, {"cpu", "x86-64-v2"}, {"ptx", ""}, {"msl", ""}}) {
      if (!cpu::find_processor(arch).runs_here) continue;
      const Compiler compiler({target, {.threads = 2, .simulate = *arch == '\0', .arch = arch}});
      const std::vector<Tensor> found = compiler.make_engine()->prepare(graph)->run(bindings);
      for (size_t which = 0; which < wanted.size(); ++which) {
        double largest = 0;
        double error = 0;
        for (int64_t index = 0; index < wanted[which].size(); ++index) {
          largest = std::max(largest, std::abs(wanted[which].real_at(index)));
          const double miss = std::abs(found[which].real_at(index) - wanted[which].real_at(index));
          if (std::isnan(miss) || miss > error) error = miss;
        }
        INFO(std::string(target), " ", std::string(arch), ", result ", which);
        CHECK(error <= tolerance * largest);
      }
    }
  }
};

TEST_CASE("products of every block format, with Real and int8 activations, at ragged sizes") {
  for (const DType dtype : block_types()) {
    INFO(name_of(dtype));
    Problem problem;
    for (const int64_t rows : {1, 53}) {
      for (const DType activations : {DType::F32, DType::Q8_0}) {
        problem.project(problem.input(random_reals(rows, kDepth), activations),
                        random_blocks(dtype, 203));
      }
    }
    problem.project(problem.input(random_reals(3, kDepth), DType::Q8_0), random_blocks(dtype, 21));
    problem.project(problem.input(random_reals(19, kDepth), DType::F16), random_blocks(dtype, 21));
    problem.check(1e-5);
  }
}

TEST_CASE("byte products do not saturate at the ends of their ranges") {
  Problem problem;
  for (const int64_t rows : {1, 3}) {
    Tensor ones(DType::F32, rows, kDepth);
    for (int64_t index = 0; index < ones.size(); ++index)
      ones.set_real(index, index / kDepth == 1 ? -1 : 1);
    for (const DType dtype : block_types()) {
      problem.project(problem.input(ones, DType::Q8_0),
                      random_blocks(dtype, 8, dtype == DType::Q8_0 ? 0x80 : 0xFF));
    }
  }
  problem.check(1e-5);
}

TEST_CASE("weights in blocks can be gathered from, and read by any op") {
  Tensor names(DType::I64, 2, 1);
  names.set_int(0, 21);
  names.set_int(1, 3);
  Problem problem;
  for (const DType dtype : block_types()) {
    const NodeId table = problem.weight(random_blocks(dtype, 21));
    problem.result(op::Gather{}, {table, problem.input(names, DType::I64)}, 2, kDepth);
    problem.result(op::Map{Pointwise::Add},
                   {table, problem.input(random_reals(1, kDepth), DType::F32)}, 21, kDepth);
  }
  problem.check(1e-6);
}

TEST_CASE("loading a deferred weight, or some of its rows, keeps no decoded copy") {
  const Tensor stored = random_blocks(DType::Q4_Z, 21);
  int decodings = 0;
  const Tensor weight = Tensor::deferred(DType::Q4_Z, 21, kDepth, [&](std::byte* to) {
    std::memcpy(to, stored.bytes(), stored.byte_size());
    ++decodings;
  });
  Tensor names(DType::I64, 2, 1);
  names.set_int(0, 3);
  names.set_int(1, 4);
  Problem problem;
  const NodeId x = problem.input(random_reals(3, kDepth), DType::F32);
  const NodeId table = problem.graph.add({op::Constant{weight, "w"}, {}, {Kind::Real, 21, kDepth}});
  problem.result(op::Matmul{.out_by_in = true}, {x, table}, 3, 21);
  const NodeId numbers = problem.graph.add({op::Constant{names}, {}, {Kind::Int, 2, 1}});
  const NodeId rows = problem.graph.add({op::Gather{}, {table, numbers}, {Kind::Real, 2, kDepth}});
  problem.result(op::Matmul{.out_by_in = true}, {x, rows}, 3, 2);
  problem.check(1e-5);

  decodings = 0;
  CHECK(weight.real_at(700) == stored.real_at(700));
  CHECK(decodings == 1);
}

TEST_CASE("a view may start and end inside a block") {
  Problem problem;
  for (const DType dtype : block_types()) {
    const NodeId rows = problem.input(random_reals(3, 45), DType::F32);
    const NodeId table = problem.input(random_reals(3, 96), DType::Q8_0);
    const NodeId view = problem.result(slicing({Kind::Real, 3, 96}, 45, 7, 96), {table}, 3, 45);
    problem.result(op::Map{Pointwise::Add}, {view, rows}, 3, 45);
    problem.result(op::Matmul{}, {rows, problem.weight(random_blocks(dtype, 45))}, 3, kDepth);
  }
  problem.check(1e-5);
}

TEST_CASE("a store rounds exactly as the format is defined, zeros included") {
  Tensor values = random_reals(5, 160);
  for (int64_t index = 32; index < 64; ++index) values.set_real(index, 0);
  Problem problem;
  for (const DType format : {DType::F16, DType::BF16, DType::Q8_0}) {
    problem.result(op::Quantize{format}, {problem.input(values, DType::F32)}, 5, 160);
  }
  problem.check(0);
}

}  // namespace
}  // namespace logos
