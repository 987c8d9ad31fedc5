#include "runtime/formats/gguf_checkpoint.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "runtime/formats/gguf_operations.h"
#include "runtime/formats/gguf_table.h"
#include "runtime/formats/harmless_settings.h"
#include "runtime/system/home.h"
#include "runtime/text/text.h"

namespace logos::gguf {
namespace {

/// "gguf.KEY" is the architecture's key, in a table and in a program.
constexpr std::string_view kOwnKey = "gguf.";

constexpr int64_t kMostLayers = 4096;

/// The architecture comes from the file, so it is compared with names and never made into a path.
std::filesystem::path table_for(const std::string& architecture) {
  const std::filesystem::path folder = home_folder() / "stdlib/gguf";
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().filename() == architecture + ".txt") return entry.path();
  }
  return folder / "parts/unknown.txt";
}

/// The N of each "blk.N." that starts a name.
std::set<int64_t> layers_in(const GgufTensors& tensors) {
  constexpr std::string_view kLayer = "blk.";
  std::set<int64_t> layers;
  for (const auto& [name, tensor] : tensors) {
    if (!name.starts_with(kLayer)) continue;
    int64_t layer = 0;
    std::from_chars(name.data() + kLayer.size(), name.data() + name.size(), layer);
    layers.insert(layer);
  }
  return layers;
}

bool is_present(const Value& value) { return !std::holds_alternative<Absent>(value); }

/// Runs a table's rules on a file. A rule whose value is absent does nothing.
class Translation {
 public:
  Translation(const GgufFile& file, std::string architecture, GgufTensors tensors)
      : file_(file),
        architecture_(std::move(architecture)),
        tensors_(std::move(tensors)),
        layers_(layers_in(tensors_)) {
    for (const auto& [name, tensor] : tensors_) untouched_.insert(name);
    settings_["model_type"] = Setting{architecture_};
    for (const Rule& rule : read_table(table_for(architecture_))) run(rule);
  }

  const std::map<std::string, Value>& settings() const { return settings_; }

  /// A tensor that a rule has made another from is not there under its old name.
  TensorsByName weights() const {
    TensorsByName weights;
    for (const auto& [name, tensor] : tensors_) {
      if (!consumed_.contains(name)) weights.emplace(name, tensor.items);
    }
    return weights;
  }

  /// The settings that were made from keys, and the keys that no rule has read.
  std::vector<std::string> names_to_account_for() const {
    std::vector<std::string> names;
    for (const std::string& name : stated_) {
      if (!is_harmless_in_config(name)) names.push_back(name);
    }
    for (std::string_view key : file_.keys()) {
      if (!key.starts_with(architecture_ + '.')) continue;
      key.remove_prefix(architecture_.size() + 1);
      const std::string name = fmt::format("{}{}", kOwnKey, key);
      if (!is_harmless_in_gguf(key) && !read_keys_.contains(name)) names.push_back(name);
    }
    return names;
  }

 private:
  struct Variable {
    Value value;
    std::set<std::string> sources;  ///< What it was made from, for an error to name.
  };

  void run(const Rule& rule) {
    sources_.clear();
    reads_a_key_ = false;
    try {
      switch (rule.kind) {
        case Rule::Kind::Set: return set(rule.subject, evaluate(rule.term));
        case Rule::Kind::SetEachLayer: return set(rule.subject, list_by_layer(rule.term));
        case Rule::Kind::Let: variables_[rule.subject] = {evaluate(rule.term), sources_}; return;
        case Rule::Kind::Weight: return make_weights(rule);
        case Rule::Kind::Move: return move(rule.subject, rule.term.name);
        case Rule::Kind::MoveWeights: return move_weights(rule);
        case Rule::Kind::Drop: return drop(rule);
        case Rule::Kind::Ignore:
          for (const Term& key : rule.term.operands) read_keys_.insert(key.name);
          return;
        case Rule::Kind::Refuse:
          if (!holds(rule.term)) return;
      }
    } catch (const Error& fault) {
      throw file_.error(fmt::format("{} cannot be made from {}: {} ({})", spelled(rule.subject),
                                    fmt::join(sources_, ", "), fault.message(), rule.place));
    }
    throw file_.error(rule.subject);
  }

  void set(const std::string& name, Value value) {
    if (!is_present(value)) return;
    if (std::holds_alternative<GgufTensor>(value)) throw Error("a setting cannot be a tensor");
    if (reads_a_key_) stated_.insert(name);
    if (std::holds_alternative<Null>(value)) stated_.erase(name);
    settings_[name] = std::move(value);
  }

  Value list_by_layer(const Term& term) {
    const Value layers = named("num_hidden_layers");
    const int64_t count = is_present(layers) ? whole(layers) : 0;
    if (count < 1 || count > kMostLayers) {
      throw Error(fmt::format("the key block_count must be from 1 to {}", kMostLayers));
    }
    std::vector<Setting> entries;
    for (layer_ = 0; layer_ < count; ++layer_) {
      const Value entry = evaluate(term);
      if (const auto* setting = std::get_if<Setting>(&entry)) entries.push_back(*setting);
    }
    if (entries.empty()) return Absent{};
    return Setting{std::move(entries)};
  }

  void move(const std::string& from, const std::string& to) {
    std::map<std::string, Value> moved;
    for (auto& [name, value] : settings_) {
      const bool moves = name.starts_with(from + '.');
      const std::string new_name = moves ? to + name.substr(from.size()) : name;
      if (stated_.erase(name) != 0) stated_.insert(new_name);
      moved[new_name] = std::move(value);
    }
    settings_ = std::move(moved);
  }

  /// A name with N stands for every layer, and one with * for a weight and a bias.
  std::set<int64_t> layers_of(const Rule& rule) const {
    return rule.subject.find(".N.") != std::string::npos ? layers_ : std::set<int64_t>{0};
  }

  std::string spelled(const std::string& pattern) const {
    return replaced(replaced(pattern, ".N.", fmt::format(".{}.", layer_)), "*", part_);
  }

  void make_weights(const Rule& rule) {
    for (const int64_t layer : layers_of(rule)) {
      layer_ = layer;
      for (const char* part : {"weight", "bias"}) {
        part_ = part;
        make_weight(rule);
        if (!rule.subject.ends_with('*')) break;
      }
    }
  }

  void make_weight(const Rule& rule) {
    sources_.clear();
    const Value value = evaluate(rule.term);
    if (!is_present(value)) return;
    const auto* tensor = std::get_if<GgufTensor>(&value);
    if (tensor == nullptr) throw Error("a tensor is needed");
    store(spelled(rule.subject), *tensor);
  }

  void store(const std::string& name, const GgufTensor& tensor) {
    if (untouched_.contains(name)) throw Error("the file has this tensor under two names");
    tensors_[name] = tensor;
    consumed_.erase(name);
  }

  void drop(const Rule& rule) {
    for (const int64_t layer : layers_of(rule)) {
      layer_ = layer;
      if (!holds(rule.term)) continue;
      for (const std::string& name : names_under(spelled(rule.subject))) tensors_.erase(name);
    }
  }

  void move_weights(const Rule& rule) {
    for (const int64_t layer : layers_of(rule)) {
      layer_ = layer;
      const std::string from = spelled(rule.subject);
      for (const std::string& name : names_under(from)) {
        if (consumed_.contains(name)) continue;
        const Value moved = take_tensor(name);
        store(spelled(rule.term.name) + name.substr(from.size()), std::get<GgufTensor>(moved));
      }
    }
  }

  std::vector<std::string> names_under(const std::string& prefix) const {
    std::vector<std::string> names;
    for (auto next = tensors_.lower_bound(prefix);
         next != tensors_.end() && next->first.starts_with(prefix); ++next) {
      names.push_back(next->first);
    }
    return names;
  }

  bool holds(const Term& term) {
    const Value value = evaluate(term);
    const auto* setting = std::get_if<Setting>(&value);
    if (setting == nullptr) return false;
    if (const bool* truth = std::get_if<bool>(&setting->value)) return *truth;
    throw Error("true or false is needed");
  }

  bool holds_in_any_layer(const Term& term) {
    const int64_t running = layer_;
    const bool found = std::ranges::any_of(layers_, [&](int64_t layer) {
      layer_ = layer;
      return holds(term);
    });
    layer_ = running;
    return found;
  }

  Value evaluate(const Term& term) {
    switch (term.kind) {
      case Term::Kind::Literal: return term.literal;
      case Term::Kind::Name: return named(term.name);
      case Term::Kind::Tensor: return take_tensor(spelled(term.name));
      case Term::Kind::Call: break;
    }
    // These evaluate no more than they need, so that a key which has no effect stays unread.
    const std::vector<Term>& in = term.operands;
    if (term.name == "not") return Setting{!holds(in[0])};
    if (term.name == "and") return Setting{holds(in.at(0)) && holds(in.at(1))};
    if (term.name == "or") return Setting{holds(in.at(0)) || holds(in.at(1))};
    if (term.name == "has") return Setting{tensors_.contains(spelled(in[0].name))};
    if (term.name == "in_any_layer") return Setting{holds_in_any_layer(in[0])};
    if (term.name == "if") {
      if (holds(in[0])) return evaluate(in.at(1));
      return in.size() > 2 ? evaluate(in[2]) : Absent{};
    }
    if (term.name == "??") {
      const Value first = evaluate(in[0]);
      return is_present(first) ? first : evaluate(in[1]);
    }
    std::vector<Value> operands;
    operands.reserve(in.size());
    for (const Term& operand : in) operands.push_back(evaluate(operand));
    return gguf::apply(term.name, operands);
  }

  Value named(const std::string& name) {
    if (name == "N") return Setting{layer_};
    if (name == "null") return Null{};
    if (const auto found = variables_.find(name); found != variables_.end()) {
      sources_.insert(found->second.sources.begin(), found->second.sources.end());
      return found->second.value;
    }
    sources_.insert(name);
    if (settings_.contains(name)) return settings_.at(name);
    if (!name.starts_with(kOwnKey)) return Absent{};
    const std::string key = name.substr(kOwnKey.size());
    std::optional<Setting> stated = file_.value(fmt::format("{}.{}", architecture_, key));
    if (!stated) return Absent{};
    read_keys_.insert(name);
    reads_a_key_ |= !is_harmless_in_gguf(key);
    return std::move(*stated);
  }

  Value take_tensor(const std::string& name) {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) return Absent{};
    sources_.insert(name);
    consumed_.insert(name);
    untouched_.erase(name);
    return found->second;
  }

  const GgufFile& file_;
  std::string architecture_;

  GgufTensors tensors_;
  std::set<int64_t> layers_;
  std::set<std::string> untouched_;  ///< The file's tensors that no rule has read.
  std::set<std::string> consumed_;

  std::map<std::string, Value> settings_;
  std::map<std::string, Variable> variables_;
  std::set<std::string> stated_;  ///< The settings that were made from keys.
  std::set<std::string> read_keys_;

  // Of the rule that is running.
  int64_t layer_ = 0;
  std::string_view part_;
  std::set<std::string> sources_;
  bool reads_a_key_ = false;
};

class GgufCheckpoint final : public Checkpoint {
 public:
  explicit GgufCheckpoint(const std::filesystem::path& path) : file_(path) {
    // First, since a later part of a split model has no architecture either.
    GgufTensors tensors = file_.tensors();
    const auto architecture = file_.value_as<std::string>("general.architecture");
    if (!architecture) throw file_.error("has no general.architecture");
    architecture_ = *architecture;

    const Translation translation(file_, architecture_, std::move(tensors));
    weights_ = translation.weights();
    settings_ = translation.settings();
    setting_names_ = translation.names_to_account_for();
  }

  std::optional<Tensor> weight(const std::string& name) const override {
    const auto found = weights_.find(name);
    return found == weights_.end() ? std::nullopt : std::optional(found->second);
  }

  std::vector<std::string> weight_names() const override {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : weights_) names.push_back(name);
    return names;
  }

  std::optional<Setting> setting(const std::string& path) const override {
    if (path == "gguf") return Setting{true};
    if (path.starts_with(kOwnKey)) {
      return file_.value(fmt::format("{}.{}", architecture_, path.substr(kOwnKey.size())));
    }
    if (!settings_.contains(path)) return file_.value(path);
    const auto* made = std::get_if<Setting>(&settings_.at(path));
    return made != nullptr ? std::optional(*made) : std::nullopt;
  }

  bool is_null(const std::string& path) const override {
    return settings_.contains(path) && std::holds_alternative<Null>(settings_.at(path));
  }

  std::vector<std::string> setting_names() const override { return setting_names_; }

 private:
  GgufFile file_;
  std::string architecture_;
  TensorsByName weights_;
  std::map<std::string, Value> settings_;
  std::vector<std::string> setting_names_;
};

}  // namespace
}  // namespace logos::gguf

std::unique_ptr<logos::Checkpoint> logos::open_gguf_checkpoint(const std::filesystem::path& path) {
  return std::make_unique<gguf::GgufCheckpoint>(path);
}
