// Puts a bundle's kernels on this machine's processor or card, if they are for it.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/bundle.h"
#include "runtime/bundles/plan.h"
#include "runtime/devices/device.h"
#include "runtime/system/files.h"

namespace logos {

/// A file that the plan names. It is an Error if it does not have the plan's checksum.
MappedFile map_bundle_file(const BundlePlan& plan, const std::string& name);

struct BundleDevice {
  std::shared_ptr<Device> device;

  /// Gives a handle for each of a plan's kernels, good for as long as this function lives.
  std::function<std::vector<KernelHandle>(const BundlePlan&)> load;
};

BundleDevice open_device_for(const BundlePlan& plan, const BundleOptions& options);

}  // namespace logos
