// A bundle's plan.json, read and checked. docs/bundle.md gives the keys.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/plan.h"
#include "runtime/devices/gpu.h"

namespace logos {

inline constexpr std::string_view kPlanFile = "plan.json";
inline constexpr std::string_view kPlanFormat = "logosc-plan";
inline constexpr int kFirstVersionWithShapes = 3;

/// In the order of `Role`.
inline constexpr std::array<std::string_view, 5> kRoleNames{"input", "state", "constant", "result",
                                                            "temporary"};

/// (scalar * others * factor + offset) / divisor, rounded up.
struct PlanValue {
  int64_t offset = 0;
  int scalar = kNone;
  int64_t divisor = 1;
  int64_t factor = 1;
  std::vector<int> others{};  ///< More scalars.

  /// Throws an Error if it does not fit 64 bits.
  int64_t of(std::span<const int64_t> scalars) const;
};

/// The length of each axis in a run. At any values of the scalars, it fits its buffer.
using PlanShape = std::vector<PlanValue>;

struct BundlePlan {
  struct Scalar {
    std::string name;
    int64_t min;
    int64_t max;
  };

  struct Data {
    std::string file;
    int64_t offset;
  };

  struct Buffer : logos::Buffer {
    std::string name;
    int64_t bytes;
    PlanShape shape;  ///< Of an input.
    std::optional<Data> data;
  };

  struct Result {
    std::string name;
    BufferId buffer;
    PlanShape shape;
  };

  struct Kernel {
    std::string symbol;
    int64_t scratch_bytes = 0;  ///< On the CPU.
    int64_t threads = 0;        ///< On a GPU.
    int64_t dynamic_shared_bytes = 0;
    std::vector<TensorMap> tensor_maps{};
  };

  struct Grid {
    PlanValue rows;
    PlanValue cols;
  };

  struct Launch {
    int kernel;
    std::vector<BufferId> buffers;
    std::vector<PlanValue> arguments;
    std::vector<Grid> grids;
  };

  /// `count` rows from `first`, which counts from 0, must lie among a tensor's `rows`.
  struct RowBound {
    std::string tensor;
    PlanValue first;
    PlanValue count;
    PlanValue rows;
  };

  /// Each item of an input must be from 1 to `count`.
  struct IndexBound {
    BufferId buffer;
    PlanValue count;
  };

  std::filesystem::path path;
  std::string target;
  std::vector<Scalar> scalars;
  std::vector<Buffer> buffers;
  std::vector<int64_t> slots;
  std::vector<Result> results;
  std::vector<Kernel> kernels;
  std::vector<Launch> launches;
  std::string many_rows_plan;  ///< Empty but for a model's first plan.

  std::set<std::string> files;  ///< Of its code.

  std::vector<std::string> processor_features;
  std::map<std::string, std::string> checksums;          ///< By file.
  std::map<std::string, std::string> earlier_checksums;  ///< Of what other builds left beside it.
  std::vector<RowBound> row_bounds;
  std::vector<IndexBound> index_bounds;
};

/// Checks that every index and size is in range. Any fault is an Error that names `path`.
BundlePlan parse_bundle_plan(std::string_view text, const std::filesystem::path& path);

/// The CRC-32 of the pieces, one after another, in eight hexadecimal digits.
std::string checksum_of(const std::vector<std::string_view>& pieces);

/// A plan's text with the key `checksum` added, which covers all the rest but its white space.
std::string sealed_plan(std::string text);

}  // namespace logos
