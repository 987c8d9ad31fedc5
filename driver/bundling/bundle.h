// Writes a bundle: a target's code, plan.json and the constants. See docs/bundle.md.
#pragma once

#include <filesystem>
#include <vector>

#include "driver/compiler.h"
#include "driver/models/model.h"

namespace logos {

/// Both overloads return the paths that they wrote. They write the whole bundle or nothing, and
/// overwrite only unmodified files from an earlier build.
std::vector<std::filesystem::path> write_bundle(const Compiler& compiler, const Trace& trace,
                                                const std::filesystem::path& folder);

/// The one-row plan, and in `many_rows/` the plan for a prompt. They share their constants.
std::vector<std::filesystem::path> write_bundle(const Compiler& compiler, Model& model,
                                                const std::filesystem::path& folder);

}  // namespace logos
