// The interface through which a program reads a model's weights and settings.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/tensor.h"

namespace logos {

struct Setting {
  std::variant<bool, int64_t, double, std::string, std::vector<Setting>> value;
};

class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  /// Returns the weight in its stored type. Its last axis makes the columns, and the others the
  /// rows.
  virtual std::optional<Tensor> weight(const std::string& name) const = 0;

  virtual std::vector<std::string> weight_names() const = 0;

  /// A path uses dots for nested objects, as in "rope_scaling.factor". A null or an empty object
  /// counts as absent, and any other object reads as `true`.
  virtual std::optional<Setting> setting(const std::string& path) const = 0;

  /// Whether the setting is explicitly null. That can disable a feature that is on by default.
  virtual bool is_null(const std::string& /*path*/) const { return false; }

  /// The paths of the settings that may change the arithmetic, which a program must account for.
  virtual std::vector<std::string> setting_names() const { return {}; }
};

}  // namespace logos
