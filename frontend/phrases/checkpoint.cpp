// Settings and weights.
#include <fmt/format.h>

#include <cmath>
#include <span>

#include "frontend/phrases/phrases.h"

namespace logos::frontend {
namespace {

void report_if_int(Call& call, const Value& value) {
  const auto& listener = call.outside().environment().on_int_setting;
  if (listener && is<int64_t>(value)) listener(call.text("NAME"), std::get<int64_t>(value));
}

/// Some files write a count as 32.0.
void make_int_if_whole(Value& value) {
  const double* real = std::get_if<double>(&value);
  if (real == nullptr || *real != std::trunc(*real) || std::abs(*real) > 0x1p53) return;
  value = static_cast<int64_t>(*real);
}

/// A default that is a literal, or that `Default` gave, also says what type the setting has.
Value typed_setting(Call& call) {
  const std::string& name = call.text("NAME");
  const Value* literal = call.has("DEFAULT") ? call.operand("DEFAULT").as<Value>() : nullptr;
  if (literal == nullptr) literal = call.outside().default_of(name);
  std::optional<Value> found =
      call.outside().setting(name, literal != nullptr && is<Text>(*literal));
  if (!found) {
    if (!call.has("DEFAULT")) call.fail(Fault::MissingSetting, "NAME", {}, name);
    return call.value("DEFAULT");
  }
  if (literal == nullptr) return *found;
  const Base base = is<int64_t>(*literal)  ? Base::Int
                    : is<double>(*literal) ? Base::Real
                    : is<bool>(*literal)   ? Base::Bool
                                           : Base::Text;
  if (base == Base::Int) make_int_if_whole(*found);
  if (!convert_to(base, *found)) {
    call.fail(Fault::WrongSetting, "NAME", {}, name, name_of(base),
              call.builder().describe(*found));
  }
  return *found;
}

Value setting(Call& call) {
  Value value = typed_setting(call);
  report_if_int(call, value);
  return value;
}

Value ignore_settings(Call& call) {
  for (const Value& name : call.list("NAMES").items()) {
    if (!is<Text>(name)) call.fail_type("NAMES", "a list of Text");
    call.outside().ignore_setting(std::get<Text>(name).str());
  }
  return {};
}

Value set_default(Call& call) {
  const Value& value = call.value("VALUE");
  if (!is<int64_t>(value) && !is<double>(value) && !is<bool>(value) && !is<Text>(value)) {
    call.fail_type("VALUE", "an Int, a Real, a Bool or a Text");
  }
  call.outside().set_default(call.text("NAME"), value);
  if (!is<int64_t>(value)) return {};
  // Asking a copy leaves the setting unread.
  Value current = Outside(call.outside()).setting(call.text("NAME")).value_or(value);
  make_int_if_whole(current);
  report_if_int(call, current);
  return {};
}

TensorRef checked_weight(Call& call, const std::string& name, const TensorType* wanted) {
  TensorRef weight = call.outside().weight(name, call.expr().span);
  if (wanted != nullptr && weight->type.shape != wanted->shape) {
    fail(Fault::WrongWeight, call.expr().span, name, call.builder().shape_of(*wanted),
         call.builder().shape_of(weight->type));
  }
  return weight;
}

Value shaped_weight(Call& call) {
  TensorType wanted = call.type("SHAPE", Kind::Real);
  wanted.shape.insert(wanted.shape.begin(), {call.count("R")});
  call.builder().check_size(wanted.shape, call.expr().span);
  const TensorType matrix{Kind::Real, wanted.rows(), wanted.cols()};
  return call.builder().reshape(checked_weight(call, call.text("NAME"), &matrix), wanted.shape);
}

Value stacked_weights(Call& call) {
  const std::vector<Value>& names = call.list("NAMES").items();
  std::vector<TensorRef> parts;
  for (const Value& name : names) {
    if (!is<Text>(name)) call.fail_type("NAMES", "a list of Text");
    const TensorType* wanted = parts.empty() ? nullptr : &parts[0]->type;
    parts.push_back(checked_weight(call, std::get<Text>(name).str(), wanted));
    const Tensor& part = parts.back()->data;
    if (part.dtype() == parts[0]->data.dtype()) continue;
    fail(Fault::WrongWeight, call.expr().span, std::get<Text>(name).str(),
         logos::name_of(parts[0]->data.dtype()), logos::name_of(part.dtype()));
  }
  if (parts.empty()) call.fail_type("NAMES", "a list of at least one name");

  op::Constant stack{parts[0]->data,
                     fmt::format("{} to {}", parts[0]->weight_name, parts.back()->weight_name)};
  for (const TensorRef& part : std::span(parts).subspan(1)) stack.below.push_back(part->data);
  TensorType type = parts[0]->type;
  type.shape[0].size *= std::ssize(parts);
  // Row numbers are checked by their items, so a table of Ints is put together at once.
  if (type.kind == Kind::Int) return call.builder().constant(stack.whole(), stack.weight_name);
  return call.builder().add(std::move(stack), {}, type);
}

}  // namespace

void add_checkpoint_phrases(Vocabulary& vocabulary) {
  vocabulary.start_subject("Checkpoints");
  vocabulary.add("the setting <NAME> [or <#DEFAULT?>]", setting)
      .about("What `--set` gives, or else the model's `config.json`, or else the default.",
             R"(the setting "hidden_size" or 64)");
  vocabulary
      .add("there is a setting <NAME>",
           [](Call& call) { return call.outside().setting(call.text("NAME")).has_value(); })
      .about("Whether `--set` or the configuration has it.",
             R"(there is a setting "rope_scaling")");
  vocabulary.add("Default <NAME> to <*VALUE>", Level::Sentence, set_default)
      .about("Gives a setting its type and its default from here on, in every module.",
             R"(Default "hidden_size" to 64.)");
  vocabulary
      .add("Look for settings under <OBJECT>", Level::Sentence,
           [](Call& call) -> Value {
             call.outside().look_under(call.text("OBJECT"));
             return {};
           })
      .about("Searches that object of `config.json` before the top level.",
             R"(Look for settings under "text_config".)");
  vocabulary
      .add("Ignore the settings starting with <START>", Level::Sentence,
           [](Call& call) -> Value {
             call.outside().ignore_settings_starting_with(call.text("START"));
             return {};
           })
      .about("Ignores settings by a prefix. One that is never read is otherwise an error.",
             R"(Ignore the settings starting with "summary_".)");
  vocabulary.add("Ignore the settings <NAMES>", Level::Sentence, ignore_settings)
      .about("Ignores settings, or whole objects, by name.",
             R"(Ignore the settings ["vision_config", "image_size"].)");
  vocabulary
      .add("the weight <NAME>",
           [](Call& call) { return checked_weight(call, call.text("NAME"), nullptr); })
      .about("A weight of the checkpoint, with its last dimension as the columns.",
             R"(the weight "up.weight")");
  vocabulary.add("the <#R> by <%SHAPE> weight <NAME>", shaped_weight)
      .about("A weight of the checkpoint, in that shape, which is checked.",
             R"(the 3 by 7 weight "up.weight")");
  vocabulary.add("the weights <NAMES> stacked", stacked_weights)
      .about("Weights of one shape, one below another.",
             R"(the weights ["up.weight", "gate.weight"] stacked)");
  vocabulary
      .add("there is a weight <NAME>",
           [](Call& call) { return call.outside().has_weight(call.text("NAME")); })
      .about("Whether the checkpoint has it.", R"(there is a weight "up.bias")");
  vocabulary
      .add("Ignore the weights ending in <END>", Level::Sentence,
           [](Call& call) -> Value {
             call.outside().ignore_weights("", call.text("END"));
             return {};
           })
      .about("Ignores weights by a suffix. One that is never named is otherwise an error.",
             R"(Ignore the weights ending in ".mask".)");
  vocabulary
      .add("Ignore the weights starting with <START>", Level::Sentence,
           [](Call& call) -> Value {
             call.outside().ignore_weights(call.text("START"), "");
             return {};
           })
      .about("Ignores weights by a prefix.", R"(Ignore the weights starting with "vision.".)");
}

}  // namespace logos::frontend
