// What CPU kernels touch: nothing outside their buffers, and the right place in a huge one.
#include <doctest/doctest.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <map>

#include "codegen/cpu/native.h"
#include "codegen/listing.h"
#include "codegen/llvm/toolchain.h"
#include "driver/callable.h"
#include "runtime/devices/cpu_device.h"
#include "tests/driver/comparison.h"
#include "tests/driver/program_generator.h"
#include "tests/flags.h"

namespace logos {
namespace {

/// Wider than any tile, so that a stray access cannot step over it.
constexpr int64_t kGuardBytes = 16 << 20;

enum class Edge : uint8_t { Start, End };

/// Zeros between two unreadable stretches, with one edge flush against its neighbour.
Memory guarded(int64_t bytes, Edge edge) {
  const int64_t open = round_up(bytes, getpagesize());
  const size_t whole = open + 2 * kGuardBytes;
  void* block = mmap(nullptr, whole, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(block != MAP_FAILED);
  std::byte* start = static_cast<std::byte*>(block) + kGuardBytes;
  REQUIRE(mprotect(start, open, PROT_READ | PROT_WRITE) == 0);
  return {{edge == Edge::Start ? start : start + open - bytes,
           [=](std::byte*) { munmap(block, whole); }},
          bytes};
}

/// Runs each call on guarded copies of its buffers, once for each edge.
class GuardedCpu : public HostDevice {
 public:
  KernelHandle add(NativeKernel kernel) {
    kernels_.push_back(kernel);
    return static_cast<KernelHandle>(kernels_.size()) - 1;
  }

  /// So a tensor whose row count is a size has only the rows of this run.
  bool shares_host_memory() const override { return true; }

  void run(std::span<const Call> calls) override {
    for (const Call& call : calls) {
      run_on_copies(call, Edge::Start);
      for (const auto& [original, copy] : run_on_copies(call, Edge::End))
        std::memcpy(original->address.get(), copy.address.get(), copy.bytes);
    }
  }

 private:
  std::map<const Memory*, Memory> run_on_copies(const Call& call, Edge edge) const {
    std::map<const Memory*, Memory> copies;
    std::vector<std::byte*> addresses;
    for (const Memory* original : call.buffers) {
      Memory& copy = copies[original];
      if (!copy.address) copy = guarded(original->bytes, edge);
      std::memcpy(copy.address.get(), original->address.get(), copy.bytes);
      addresses.push_back(copy.address.get());
    }
    const NativeKernel& kernel = kernels_[call.kernel];
    const Memory scratch = guarded(kernel.scratch_bytes, edge);
    for (int64_t task = 0; task < call.tasks; ++task)
      kernel.function(addresses.data(), call.arguments.data(), task, scratch.address.get());
    return copies;
  }

  std::vector<NativeKernel> kernels_;
};

Backend guarded_backend(const cpu::Processor& processor) {
  const auto device = std::make_shared<GuardedCpu>();
  const auto load =
      [=, objects = std::vector<LinkedObject>()](std::span<const tile::Kernel> kernels) mutable {
        const cpu::ObjectCode code = cpu::compile_object(kernels, processor, false);
        const LinkedObject& linked = objects.emplace_back(code.object);
        std::vector<KernelHandle> handles;
        for (size_t index = 0; index < kernels.size(); ++index) {
          auto* function = linked.function<NativeKernel::Function>(entry_of(kernels[index]));
          handles.push_back(device->add({function, code.scratch_bytes[index]}));
        }
        return handles;
      };
  return {device, load};
}

/// A stray access ends the tests, with the program in the report.
void check_guarded(const std::string& text, const std::string& arch) {
  INFO("--arch=", arch, "\n", text);
  CompilerOptions options = options_for("cpu");
  options.target_options.arch = arch;
  const Compiler compiler(options, shipped_registry());
  const Example example = example_of(text);
  const auto found =
      run_all(*compiler.make_engine(guarded_backend(cpu::find_processor(arch))), example);
  CHECK(judge(example, found, reference_results(example)).kind != Finding::Kind::Fault);
}

/// No vector, panel, register block or tile divides these sizes.
std::string awkward_program(std::string_view rows, std::string_view format) {
  return fmt::format(R"(## Main
Let T be a size up to {0}.
Let X be a T by 45 input tensor of Real stored as {1}.
Let Whole be a T by 96 input tensor of Real.
Let Ids be a T by 1 input tensor of Int.
Let A be a 21 by 45 input tensor of Real stored as {1}.
Let B be a 45 by 21 input tensor of Real stored as {1}.
Let Keys be a 67 by 30 input tensor of Real stored as {1}.
Let Bytes be a 67 by 32 input tensor of Real stored as int8.
Let W be (a random 83 by 45 tensor with seed 1) rounded to {1}.
Let Blocks be (a random 37 by 96 tensor with seed 2) rounded to q4_0.
Output X projected by W as "packed" stored as {1}.
Output X projected by A as "across".
Output X matmul B as "along".
Output Whole projected by Blocks as "decoded".
Output (Whole rounded to int8) projected by Blocks as "bytes".
Output rows Ids of W as "gathered".
Output softmax of X as "norm".
Output transpose of A as "turned".
Output the top 3 columns of X as "best".
Output causal attention of (X joined with X) over Keys and Keys with 6 heads 2 groups from 9 as "a".
Output causal attention of Whole over Bytes and Bytes with 3 heads 1 group from 9 as "b".
)",
                     rows, format);
}

TEST_CASE("a guard stops a read of one byte too many, at either edge") {
  for (const Edge edge : {Edge::Start, Edge::End}) {
    const Memory memory = guarded(45, edge);
    const pid_t child = fork();
    if (child == 0) {
      std::signal(SIGSEGV, [](int) { _exit(1); });
      const volatile std::byte* bytes = memory.address.get();
      _exit(static_cast<int>(bytes[edge == Edge::Start ? -1 : memory.bytes]));
    }
    int status = 0;
    waitpid(child, &status, 0);
    CHECK(WEXITSTATUS(status) == 1);
  }
}

// driver_tests -tc='cpu kernels stay*' [--programs=N] [--arch=A]
TEST_CASE("cpu kernels stay within their buffers and their scratch") {
  const std::string arch = test_flag("arch").value_or("native");
  for (const auto& [rows, format] : {std::pair{"1", "f16"}, {"5", "bf16"}, {"53", "f16"}})
    check_guarded(awkward_program(rows, format), arch);
  for (int seed = 0; seed < std::stoi(test_flag("programs").value_or("12")); ++seed)
    check_guarded(text_of(random_program(1000 + seed)), arch);
}

TEST_CASE("a table of more than 2^32 elements is indexed correctly") {
  constexpr int64_t kCols = 1027;
  constexpr int64_t kExpertRows = 4099;
  constexpr int64_t kExperts = 1024;
  constexpr int64_t kRows = kExperts * kExpertRows;
  Callable program(Compiler(options_for("cpu"), shipped_registry()),
                   parse_text(fmt::format(R"(## Main
Let Table be a {0} by {1} input tensor of Real stored as bf16.
Let X be a 2 by {1} input tensor of Real.
Let Ids be a 2 by 1 input tensor of Int.
Let Experts be a 2 by 1 input tensor of Int.
Output rows Ids of Table as "gathered".
Output X projected by the experts Experts of the {2} in Table as "experts".
Output (row 1 of X) projected by Table as "whole".
)",
                                          kRows, kCols, kExperts),
                              "table.lg", stdlib_folder()));

  // Only the pages that are written cost memory.
  const Memory memory = guarded(bytes_of(DType::BF16, kRows * kCols), Edge::End);
#ifdef MADV_HUGEPAGE
  madvise(memory.address.get() - reinterpret_cast<uintptr_t>(memory.address.get()) % getpagesize(),
          memory.bytes, MADV_HUGEPAGE);
#endif
  Tensor table = Tensor::adopted(DType::BF16, kRows, kCols, {memory.address.get(), [](auto*) {}});
  Tensor x(DType::F32, 2, kCols);
  Tensor ids(DType::I64, 2, 1);
  Tensor experts(DType::I64, 2, 1);
  // The last rows of two experts: one past 2^31 elements, and one past 2^32.
  for (const auto& [row, expert] : {std::pair<int64_t, int64_t>{0, 600}, {1, kExperts}}) {
    experts.set_int(row, expert);
    ids.set_int(row, expert * kExpertRows);
    table.set_int(expert * kExpertRows * kCols - 1, 3 + row);
    x.set_real((row + 1) * kCols - 1, 10);
  }

  const std::vector<NamedTensor> results = program.call({table, x, ids, experts});
  for (const int64_t row : {0, 1}) {
    CHECK(results[0].tensor.int_at((row + 1) * kCols - 1) == 3 + row);
    CHECK(results[1].tensor.int_at((row + 1) * kExpertRows - 1) == 30 + 10 * row);
    CHECK(results[2].tensor.int_at(ids.int_at(row) - 1) == 30 + 10 * row);
  }
}

}  // namespace
}  // namespace logos
