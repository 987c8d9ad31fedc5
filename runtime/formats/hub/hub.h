// Which files of a repository on the hub make a model, and whether the cache has them all.
#pragma once

#include "runtime/formats/hub/repository.h"

namespace logos {

/// The model's folder in the cache, or its GGUF file's first part. What is missing is downloaded,
/// with the progress on standard error; if it cannot be, that is an Error.
std::filesystem::path find_on_hub(const HubName& name);

/// Downloads one more file of a model that has been found. False if it is still not known whether
/// the model has one.
bool seek_on_hub(const HubName& name, const std::string& file);

}  // namespace logos
