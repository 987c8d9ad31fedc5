// Gives a program its inputs, settings and weights, and reports afterwards any that it never used.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontend/frontend.h"
#include "frontend/tracing/builder.h"
#include "frontend/tracing/value.h"

namespace logos::frontend {

class Outside {
 public:
  Outside(const Environment& environment, Builder& builder);

  const Environment& environment() const { return environment_; }

  /// The contents of a declared tensor: what was given, or filled in, or zeros.
  Tensor input(const std::string& name, const TensorType& type, bool counts_from_zero = false);

  /// Notes that the program has a tensor of this name, without taking its contents.
  void declare(const std::string& name) { declared_inputs_.insert(name); }
  bool is_declared(const std::string& name) const { return declared_inputs_.contains(name); }

  /// Remembers an input whose gradient is wanted, since the program may later replace or drop it.
  void keep_for_gradient(const std::string& name, const TensorRef& input);

  /// The inputs kept under this name. There are several if a loop declared it more than once.
  std::vector<TensorRef> kept_inputs(const std::string& name) const;

  /// What the command line gives for `name`. Unless `as_text`, "3" is an Int and "true" a Bool.
  std::optional<Value> given_setting(const std::string& name, bool as_text = false);

  /// The same, or else what the checkpoint's configuration holds, or else the setting's default.
  std::optional<Value> setting(const std::string& name, bool as_text = false);

  void set_default(const std::string& name, Value value) { defaults_[name] = std::move(value); }

  /// The default that the program has given a setting, or null.
  const Value* default_of(const std::string& name) const;

  /// From now on this object of the configuration is searched before its top level.
  void look_under(const std::string& object) { prefixes_ = {object + '.', ""}; }

  /// Lets a setting of the checkpoint, and any nested within it, go unread.
  void ignore_setting(const std::string& name) { ignored_settings_.insert(name); }
  void ignore_settings_starting_with(const std::string& start) { ignored_starts_.insert(start); }

  bool has_weight(const std::string& name) const;

  /// A weight of the checkpoint. Asking for a name again gives the same tensor.
  TensorRef weight(const std::string& name, const Span& span);

  void ignore_weights(const std::string& prefix, const std::string& suffix);

  /// Fails if an input, a setting or a weight went unused.
  void check_all_taken(const std::string& path, const Span& entry);

 private:
  bool is_dropped(const std::string& path) const;
  bool is_accounted_for(const std::string& path) const;
  void check_settings_taken(const Span& entry) const;
  void check_weights_taken(const Span& entry) const;

  const Environment& environment_;
  Builder& builder_;
  std::set<std::string> declared_inputs_;
  std::map<std::string, std::vector<TensorRef>> kept_inputs_;
  std::set<std::string> read_settings_;
  std::set<std::string> dropped_settings_;  ///< The checkpoint's, by `--set NAME=null`.
  std::set<std::string> ignored_settings_;
  std::set<std::string> ignored_starts_;
  std::map<std::string, Value> defaults_;
  std::vector<std::string> prefixes_{""};
  std::set<std::string> ignored_weights_;

  std::map<std::string, TensorRef> weights_;
};

}  // namespace logos::frontend
