#include "driver/named_options.h"

#include "codegen/kernel_cache.h"
#include "ir/formats.h"

namespace logos {
namespace {

Launching launching_of(const std::string& name) {
  if (name == "plain") return Launching::Plain;
  return name == "megakernel" ? Launching::Megakernel : Launching::Graph;
}

}  // namespace

CompilerOptions compiler_options(const NamedOptions& named) {
  CompilerOptions options{.target = named.target,
                          .target_options = {.threads = named.threads,
                                             .simulate = named.simulate,
                                             .reverse_threads = named.reverse_threads,
                                             .arch = named.arch,
                                             .launching = launching_of(named.launch),
                                             .cache_in_host = named.cache_in == "host"},
                          .fusion = {named.fuse, {named.disabled.begin(), named.disabled.end()}}};
  options.class_folders.insert(options.class_folders.end(), named.class_folders.begin(),
                               named.class_folders.end());
  if (const std::filesystem::path cache = user_cache_folder();
      named.kernel_cache && !cache.empty()) {
    options.target_options.kernel_cache = cache / "kernels";
  }
  return options;
}

Numerics numerics_of(const NamedOptions& named) {
  return {narrow_format(named.weights), narrow_format(named.activations),
          narrow_format(named.cache), named.fast, has_matrix_units(named.target)};
}

}  // namespace logos
