#include "driver/bundle.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "driver/json.h"
#include "runtime/files.h"
#include "runtime/layout.h"

namespace logos {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kConstantsFile = "constants.bin";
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

/// Each distinct constant of any number of plans, once, and the inputs that start with values.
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
      if (buffer.role != Role::Input) continue;
      const Tensor& start = bindings.inputs[plan.graph[buffer.node].as<op::Input>().slot];
      if (is_all_zero(start)) continue;
      std::vector<std::byte>& laid_out = inputs_.emplace_back(bytes);
      lay_out(start.converted(buffer.layout.dtype), buffer, laid_out);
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

class Bundle {
 public:
  explicit Bundle(const Compiler& compiler) : compiler_(compiler) {
    if (compiler.options().target_options.launching == Launching::Megakernel) {
      throw Error("a bundle has a launch for each stage; --launch megakernel is for running");
    }
  }

  void add(const Trace& trace, const fs::path& subfolder, std::optional<ModelFacts> model) {
    const Compiled compiled = compiler_.compile(trace.graph);
    const GeneratedCode code = compiler_.emit(compiled);
    for (const GeneratedFile& file : code.files) {
      files_.emplace_back(subfolder / file.name, file.contents);
    }
    const fs::path constants = fs::path(subfolder.empty() ? "" : "..") / kConstantsFile;
    const PlanFile plan{compiler_.options(),
                        compiled,
                        code,
                        constants.string(),
                        constants_.add(compiled.plan, trace.bindings),
                        std::move(model)};
    files_.emplace_back(subfolder / "plan.json", to_json(plan));
  }

  /// A plan.json follows the files that it names.
  std::vector<fs::path> write(const fs::path& folder) const {
    std::vector<fs::path> written;
    const auto put = [&](const fs::path& name, const std::vector<std::string_view>& pieces) {
      written.push_back(folder / name);
      fs::create_directories(written.back().parent_path());
      write_file(written.back(), pieces);
    };
    if (!constants_.pieces().empty()) put(kConstantsFile, constants_.pieces());
    for (const auto& [name, contents] : files_) put(name, {contents});
    return written;
  }

 private:
  const Compiler& compiler_;
  ConstantPool constants_;
  std::vector<std::pair<fs::path, std::string>> files_;
};

}  // namespace

std::vector<fs::path> write_bundle(const Compiler& compiler, const Trace& trace,
                                   const fs::path& folder) {
  Bundle bundle(compiler);
  bundle.add(trace, "", std::nullopt);
  return bundle.write(folder);
}

std::vector<fs::path> write_bundle(const Compiler& compiler, Model& model, const fs::path& folder) {
  ModelFacts facts{model.context(), model.block(), model.vocabulary()};
  Bundle bundle(compiler);
  bundle.add(model.trace(ModelStep::LastRow), "many_rows", facts);
  facts.many_rows_plan = "many_rows/plan.json";
  bundle.add(model.trace(ModelStep::OneRow), "", facts);
  return bundle.write(folder);
}

}  // namespace logos
