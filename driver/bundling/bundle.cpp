#include "driver/bundling/bundle.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>
#include <sstream>

#include "codegen/cpu/processor.h"
#include "driver/bundling/bundle_folder.h"
#include "driver/bundling/plan_json.h"
#include "runtime/bundles/plan.h"
#include "runtime/layout.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConstantsFile = "constants.bin";
constexpr int64_t kConstantAlignment = 256;

/// Memory without kernels, in which the runtime lays out constants as it would on the target.
class Staging : public HostDevice {
 public:
  void run(std::span<const Call>) override { throw std::logic_error("staging runs no kernels"); }
};

bool is_all_zero(const Tensor& tensor) {
  return std::all_of(tensor.bytes(), tensor.bytes() + tensor.byte_size(),
                     [](std::byte byte) { return byte == std::byte{}; });
}

/// Each distinct constant of any number of plans, once, and the inputs and states that start with
/// values.
class ConstantPool {
 public:
  /// By buffer: where its data starts in the file.
  std::map<BufferId, int64_t> add(const Plan& plan, const Bindings& bindings) {
    const std::vector<Memory> memories = residence_.load(plan);
    std::map<BufferId, int64_t> offsets;
    for (BufferId id = 0; id < std::ssize(plan.buffers); ++id) {
      const Buffer& buffer = plan.buffers[id];
      const int64_t bytes = buffer.layout.bytes();
      if (buffer.role == Role::Constant) offsets[id] = place(memories[id].address.get(), bytes);
      if (buffer.role != Role::Input && buffer.role != Role::State) continue;
      const Node& node = plan.graph[buffer.node];
      const Tensor& start = node.is<op::State>() ? node.as<op::State>().start
                                                 : bindings.inputs[node.as<op::Input>().slot];
      if (start.empty() || is_all_zero(start)) continue;
      std::vector<std::byte>& laid_out = inputs_.emplace_back(bytes);
      lay_out(start.with_columns(buffer.layout.cols).converted(buffer.layout.dtype), buffer,
              laid_out);
      offsets[id] = place(laid_out.data(), bytes);
    }
    return offsets;
  }

  const std::vector<std::string_view>& pieces() const { return pieces_; }

 private:
  int64_t place(const std::byte* data, int64_t bytes) {
    static constexpr std::array<char, kConstantAlignment> kPadding{};
    const auto [known, is_new] = offsets_.try_emplace(data, size_);
    if (is_new) {
      const int64_t padded = round_up(bytes, kConstantAlignment);
      pieces_.emplace_back(reinterpret_cast<const char*>(data), bytes);
      pieces_.emplace_back(kPadding.data(), padded - bytes);
      size_ += padded;
    }
    return known->second;
  }

  Staging staging_;
  Residence residence_{staging_};
  std::deque<std::vector<std::byte>> inputs_;
  std::map<const std::byte*, int64_t> offsets_;
  std::vector<std::string_view> pieces_;
  int64_t size_ = 0;
};

/// LLVM's name for the processor, which may be a level such as x86-64-v3, and then its features.
std::vector<std::string> features_needed(const CompilerOptions& options) {
  if (options.target != "cpu") return {};
  const cpu::Processor processor = cpu::find_processor(options.target_options.arch);
  std::set<std::string> features;
  std::istringstream list(processor.features);
  for (std::string each; std::getline(list, each, ',');) {
    if (each.starts_with('+')) features.insert(each.substr(1));
  }
  std::vector<std::string> needed{processor.name};
  needed.insert(needed.end(), features.begin(), features.end());
  return needed;
}

/// So that a C program can load the constants without reading JSON.
GeneratedFile constants_header(const Plan& plan, const std::map<BufferId, int64_t>& offsets) {
  std::vector<int64_t> by_buffer(plan.buffers.size(), -1);
  for (const auto& [id, offset] : offsets) by_buffer[id] = offset;
  return {"logos_constants.h", fmt::format(R"(/* Made by logosc. */
#ifndef LOGOS_CONSTANTS_H
#define LOGOS_CONSTANTS_H

#include "logos.h"

/* Where {} holds each buffer's starting bytes, or -1 if it starts as zeros. */
static const int64_t logos_constant_offsets[LOGOS_BUFFERS] = {{{}}};

#endif
)",
                                           kConstantsFile, fmt::join(by_buffer, ", "))};
}

bool spans_ranks(const Plan& plan) {
  return std::ranges::any_of(plan.stages, [](const Stage& stage) {
    return std::ranges::any_of(stage.tasks,
                               [](const Task& task) { return !task.gathered.empty(); });
  });
}

class BundleWriter {
 public:
  explicit BundleWriter(const Compiler& compiler) : compiler_(compiler) {
    if (compiler.options().target_options.launching == Launching::Megakernel) {
      throw Error("a bundle has a launch for each stage; --launch megakernel is for running");
    }
  }

  /// `subfolder` is empty, for the last plan, or ends in a slash.
  void add(const Trace& trace, const std::string& subfolder, std::optional<ModelFacts> model) {
    Compiled compiled = compiler_.compile(trace.graph);
    if (spans_ranks(compiled.plan)) throw Error("a bundle is for one process, not several ranks");
    GeneratedCode code = compiler_.emit(compiled);
    std::map<BufferId, int64_t> offsets = constants_.add(compiled.plan, trace.bindings);
    if (std::ranges::count(code.files, "logos.h", &GeneratedFile::name) != 0) {
      code.files.push_back(constants_header(compiled.plan, offsets));
    }
    parts_.push_back(
        {subfolder, std::move(compiled), std::move(code), std::move(offsets), std::move(model)});
  }

  std::vector<fs::path> write(const fs::path& path) {
    const BundleFolder folder(path);
    if (!constants_.pieces().empty()) put(kConstantsFile, constants_.pieces());
    for (Part& part : parts_) {
      for (const GeneratedFile& file : part.code.files) {
        put(part.subfolder + file.name, {file.contents});
      }
      part.plan_text = plan_text(part, folder);
      put(part.subfolder + std::string(kPlanFile), {part.plan_text});
    }
    folder.replace(files_);
    std::vector<fs::path> written;
    for (const std::string& name : order_) written.push_back(path / name);
    return written;
  }

 private:
  struct Part {
    std::string subfolder;
    Compiled compiled;
    GeneratedCode code;
    std::map<BufferId, int64_t> constant_offsets;
    std::optional<ModelFacts> model;
    std::string plan_text{};
  };

  void put(const std::string& name, const std::vector<std::string_view>& pieces) {
    files_[name] = pieces;
    checksums_[name] = checksum_of(pieces);
    order_.push_back(name);
  }

  /// It vouches for every file that was put before it.
  std::string plan_text(const Part& part, const BundleFolder& folder) const {
    const auto from_plan = [&](const std::string& name) -> std::string {
      return fs::path(name).lexically_relative(part.subfolder);
    };
    PlanFile plan{compiler_.options(),       part.compiled,         part.code,
                  from_plan(kConstantsFile), part.constant_offsets, part.model};
    plan.processor_features = features_needed(compiler_.options());
    for (const auto& [name, checksum] : checksums_) plan.checksums[from_plan(name)] = checksum;
    for (const auto& [name, checksum] : folder.built_files()) {
      if (part.subfolder.empty() && name != kPlanFile && !files_.contains(name)) {
        plan.earlier_checksums[name] = checksum;
      }
    }
    return sealed_plan(to_json(plan));
  }

  const Compiler& compiler_;
  ConstantPool constants_;
  std::vector<Part> parts_;
  BundleFiles files_;
  std::map<std::string, std::string> checksums_;
  std::vector<std::string> order_;
};

}  // namespace

std::vector<fs::path> write_bundle(const Compiler& compiler, const Trace& trace,
                                   const fs::path& folder) {
  BundleWriter bundle(compiler);
  bundle.add(trace, "", std::nullopt);
  return bundle.write(folder);
}

std::vector<fs::path> write_bundle(const Compiler& compiler, Model& model, const fs::path& folder) {
  ModelFacts facts{model.context(), model.block(), model.vocabulary()};
  BundleWriter bundle(compiler);
  bundle.add(model.trace(ModelStep::LastRow), "many_rows/", facts);
  facts.many_rows_plan = "many_rows/plan.json";
  bundle.add(model.trace(ModelStep::OneRow), "", facts);
  return bundle.write(folder);
}

}  // namespace logos
