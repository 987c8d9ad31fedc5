// Loads a bundle's kernels on this machine's CPU or GPU, after checking that they can run there.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/bundle.h"
#include "runtime/bundles/plan.h"
#include "runtime/devices/device.h"
#include "runtime/system/files.h"

namespace logos {

/// Maps a file that the plan names. Throws an Error if its checksum is not the one in the plan.
MappedFile map_bundle_file(const BundlePlan& plan, const std::string& name);

struct BundleDevice {
  std::shared_ptr<Device> device;

  /// Returns a handle for each of a plan's kernels. The handles are valid while this function
  /// object exists.
  std::function<std::vector<KernelHandle>(const BundlePlan&)> load;
};

BundleDevice open_device_for(const BundlePlan& plan, const BundleOptions& options);

}  // namespace logos
