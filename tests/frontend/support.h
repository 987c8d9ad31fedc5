// Running small programs on the reference.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "frontend/frontend.h"

namespace logos::testing {

inline const std::filesystem::path kRoot = LOGOS_SOURCE_DIR;

using Names = std::vector<std::string>;
using Numbers = std::vector<double>;

/// Code with no heading of its own stands under `## Main`.
std::shared_ptr<const Program> parse(const std::string& code);

/// What the program shows, a line each, and then any warnings and errors.
std::string output_of(const std::string& code, Environment environment = {});

std::map<std::string, Tensor> results_of(const std::string& code,
                                         const Environment& environment = {});

Trace trace(const std::string& code, const Environment& environment = {});

/// The codes of the errors that a run gives.
Names codes_of(const std::string& code, const Environment& environment = {});

Tensor tensor_of(int64_t rows, int64_t cols, const Numbers& items, DType dtype = DType::F64);
Numbers items_of(const Tensor& tensor);

std::string read_text(const std::filesystem::path& path);
std::string repeated(const std::string& text, int times);

struct MemoryCheckpoint : Checkpoint {
  std::map<std::string, Tensor> weights;
  std::map<std::string, Setting> settings;

  std::optional<Tensor> weight(const std::string& name) const override;
  std::vector<std::string> weight_names() const override;
  std::optional<Setting> setting(const std::string& path) const override;
  std::vector<std::string> setting_names() const override;
};

}  // namespace logos::testing
