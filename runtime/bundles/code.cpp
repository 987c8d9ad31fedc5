#include "runtime/bundles/code.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/devices/cpu_device.h"
#include "runtime/devices/cuda.h"
#include "runtime/devices/native_library.h"

namespace logos {
namespace {

const std::string kLibrary = "liblogos.so";
const std::string kPtx = "kernels.ptx";

std::filesystem::path path_of(const BundlePlan& plan, const std::string& name) {
  return (plan.path.parent_path() / name).lexically_normal();
}

void check_processor(const BundlePlan& plan) {
  if (!plan.files.contains(kLibrary)) {
    throw file_error(plan.path, "is for another family of processors, and has no " + kLibrary);
  }
  std::vector<std::string> lacking = plan.processor_features;
  std::erase_if(lacking, [](const std::string& feature) { return !processor_lacks(feature); });
  if (lacking.empty()) return;
  throw file_error(plan.path, fmt::format("needs a processor with {}, which this one lacks; build "
                                          "it here, or with an --arch that this one has",
                                          fmt::join(lacking, ", ")));
}

BundleDevice open_cpu(int threads) {
  const auto cpu = std::make_shared<CpuDevice>(threads > 0 ? threads : physical_cores());
  return {cpu, [cpu, libraries = std::vector<NativeLibrary>()](const BundlePlan& plan) mutable {
            check_processor(plan);
            const NativeLibrary& library = libraries.emplace_back(
                map_bundle_file(plan, kLibrary).view(), path_of(plan, kLibrary));
            std::vector<KernelHandle> handles;
            for (const BundlePlan::Kernel& kernel : plan.kernels) {
              auto* function = library.function<NativeKernel::Function>(kernel.symbol);
              handles.push_back(cpu->add({function, kernel.scratch_bytes}));
            }
            return handles;
          }};
}

/// Whether the kernel waits by itself for the launches before it. Its text says so in the bundles
/// of every release, and their plans do not.
bool starts_early(std::string_view text, const std::string& symbol) {
  const size_t entry = text.find(fmt::format(".entry {}(", symbol));
  if (entry == std::string_view::npos) return false;
  const std::string_view code = text.substr(entry, text.find(".entry ", entry + 1) - entry);
  return code.find("griddepcontrol.wait;") != std::string_view::npos;
}

std::vector<KernelHandle> load_ptx(CudaCard& card, const BundlePlan& plan) {
  const std::string text(map_bundle_file(plan, kPtx).view());
  // Code for sm_80 runs on every GPU that the runtime opens.
  if (text.find("\n.target sm_90a") != std::string::npos && card.capability() != 90) {
    throw file_error(path_of(plan, kPtx),
                     fmt::format("is for sm_90a alone, and this GPU is sm_{}; build it with "
                                 "--arch sm_80",
                                 card.capability()));
  }
  std::vector<GpuEntry> entries;
  for (const BundlePlan::Kernel& kernel : plan.kernels) {
    entries.push_back({.name = kernel.symbol,
                       .threads = kernel.threads,
                       .starts_early = starts_early(text, kernel.symbol),
                       .takes_values = true,
                       .dynamic_shared_bytes = kernel.dynamic_shared_bytes,
                       .tensor_maps = kernel.tensor_maps});
  }
  try {
    return card.load(text, entries);
  } catch (const Error& fault) {
    throw file_error(path_of(plan, kPtx), fault.message());
  }
}

BundleDevice open_card(const BundlePlan& plan, const std::string& driver) {
  try {
    const std::shared_ptr<CudaCard> card = open_cuda(driver);
    return {card, [card](const BundlePlan& each) { return load_ptx(*card, each); }};
  } catch (const Error& fault) {
    throw file_error(plan.path, "is for an NVIDIA GPU, but " + fault.message());
  }
}

}  // namespace

MappedFile map_bundle_file(const BundlePlan& plan, const std::string& name) {
  MappedFile file = map_file(path_of(plan, name));
  refuse_placeholder(path_of(plan, name), file.view());
  const auto expected = plan.checksums.find(name);
  if (expected == plan.checksums.end() || expected->second != checksum_of({file.view()})) {
    throw file_error(path_of(plan, name),
                     "is damaged, or from another build: it does not have its plan's checksum");
  }
  return file;
}

BundleDevice open_device_for(const BundlePlan& plan, const BundleOptions& options) {
  if (plan.target == "cpu") return open_cpu(options.threads);
  if (plan.target == "ptx") return open_card(plan, options.cuda_driver);
  throw file_error(plan.path, fmt::format("is for the target '{}', and the runtime runs only "
                                          "bundles for cpu and ptx",
                                          plan.target));
}

}  // namespace logos
