#include "codegen/cpu/target.h"

#include <algorithm>

#include "codegen/cpu/library.h"
#include "codegen/cpu/native.h"
#include "codegen/listing.h"
#include "codegen/llvm/toolchain.h"
#include "runtime/devices/cpu_device.h"

namespace logos::cpu {
namespace {

int threads_of(const TargetOptions& options) {
  return options.threads > 0 ? options.threads : physical_cores();
}

Processor processor_for(const TargetOptions& options) {
  Processor processor = find_processor(options.arch);
  processor.has_bf16_dot &= options.may_flush_subnormals;
  return processor;
}

std::vector<DType> matched_formats(const TargetOptions& options) {
  return find_processor(options.arch).has_bf16_dot ? std::vector{DType::BF16}
                                                   : std::vector<DType>{};
}

Limits limits(const TargetOptions& options) {
  const Processor processor = find_processor(options.arch);
  const int64_t panel = processor.panel_width();
  Limits limits;
  limits.workers = threads_of(options);
  limits.is_cpu = true;
  limits.row_tile = {.rows = 8, .cols = 2048};
  limits.vector_product = {.rows = 1, .cols = 2048};
  limits.block_product = {.rows = 48, .cols = 4 * panel};
  limits.columns_per_task = 256;
  limits.attention = {.rows = 48, .depth = 64};
  limits.packed_heads = 8;
  limits.max_key_splits = limits.workers;
  limits.keys_per_split = 512;
  limits.panel_width = panel;
  limits.reshapes_in_place = true;
  limits.multiplies_windows = true;
  return limits;
}

GeneratedCode emit(const Plan& plan, const tile::Module& module, const TargetOptions& options) {
  return build_library(plan, module, processor_for(options));
}

Backend open(const TargetOptions& options) {
  const Processor processor = processor_for(options);
  if (!processor.runs_here) throw Error("this machine cannot run code for " + options.arch);
  const int threads = threads_of(options);
  const auto device = std::make_shared<CpuDevice>(threads);
  // The linked objects hold the kernels' code for as long as the backend lives.
  const auto load =
      [=, objects = std::vector<LinkedObject>()](std::span<const tile::Kernel> kernels) mutable {
        if (kernels.empty()) return std::vector<KernelHandle>{};
        const std::vector<ObjectCode> codes = cached_objects(
            kernels, processor, options.kernel_cache, std::min(threads, physical_cores()));
        LinkedObject& linked = objects.emplace_back(codes.front().object);
        for (const ObjectCode& code : std::span(codes).subspan(1)) linked.add(code.object);
        std::vector<KernelHandle> handles;
        for (size_t index = 0; index < kernels.size(); ++index) {
          auto* function = linked.function<NativeKernel::Function>(entry_of(kernels[index]));
          handles.push_back(device->add({function, codes[index].scratch_bytes.front()}));
        }
        return handles;
      };
  return {device, load};
}

}  // namespace

Target target() {
  return {
      .name = "cpu",
      .limits = limits,
      .emit = emit,
      .open = open,
      .declines = {.graph = "a stage is a call, and there is no launch to record",
                   .megakernel =
                       "there are no launches to merge: the threads stay, and meet at a counter",
                   .host_cache = "all its memory is the host's"},
      .matched_formats = matched_formats};
}

}  // namespace logos::cpu
