// What a program may ask of a model's files.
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

  /// In its stored type. The last dimension is the columns, and all the others are the rows.
  virtual std::optional<Tensor> weight(const std::string& name) const = 0;

  virtual std::vector<std::string> weight_names() const = 0;

  /// Dots reach into objects: "rope_scaling.factor". A null or an empty object is absent, and
  /// another object is `true`.
  virtual std::optional<Setting> setting(const std::string& path) const = 0;

  /// Whether the setting is written as null, which switches off what leaving it out would not.
  virtual bool is_null(const std::string& /*path*/) const { return false; }

  /// The paths of the settings that may change the arithmetic, which a program must account for.
  virtual std::vector<std::string> setting_names() const { return {}; }
};

}  // namespace logos
