#include "runtime/text/chat.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/system/files.h"
#include "runtime/system/home.h"
#include "runtime/system/json.h"
#include "runtime/text/chat_template.h"
#include "runtime/text/jinja/template.h"
#include "runtime/text/text.h"

namespace logos {
namespace {

namespace fs = std::filesystem;
using OrderedJson = nlohmann::ordered_json;

fs::path formats_folder() { return home_folder() / "stdlib" / "chat"; }

std::string choices() {
  return fmt::format("--chat-format takes a template's file, or one of {}",
                     fmt::join(chat_format_names(), ", "));
}

fs::path file_of_format(const std::string& name) {
  const std::vector<std::string> names = chat_format_names();
  if (std::ranges::find(names, name) != names.end()) return formats_folder() / (name + ".jinja");
  if (std::error_code ignored; fs::exists(name, ignored)) return name;
  throw Error(fmt::format("there is no chat format {:?}; {}", name, choices()));
}

void check_nesting(int depth) {
  // The template may put lists of its own around it.
  constexpr int kDeepest = jinja::kMostNesting * 2 / 3;
  if (depth > kDeepest) throw Error(fmt::format("a conversation is nested over {} deep", kDeepest));
}

/// Refuses what the JSON library would round, or be slow to read, before it reads anything.
class JsonCheck final : public OrderedJson::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(int64_t /*value*/) override { return true; }
  bool number_unsigned(uint64_t /*value*/) override { return true; }
  bool string(std::string& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(size_t /*size*/) override { return open(); }
  bool start_array(size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool number_float(double /*value*/, const std::string& spelling) override {
    if (spelling.find_first_of(".eE") != std::string::npos) return true;
    throw Error("a conversation has an integer of more than 64 bits");
  }

  bool key(std::string& /*name*/) override {
    constexpr int kMostKeys = 10'000;
    if (++keys_.back() <= kMostKeys) return true;
    throw Error(fmt::format("a conversation has an object with more than {} keys", kMostKeys));
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const Json::exception& fault) override {
    throw Error(fmt::format("the conversation is bad JSON: {}", reason_of(fault)));
  }

 private:
  bool open() {
    check_nesting(static_cast<int>(keys_.size()));
    keys_.push_back(0);
    return true;
  }

  bool close() {
    keys_.pop_back();
    return true;
  }

  std::vector<int> keys_;  ///< For each object or list that is open.
};

jinja::Value text_value(std::string_view text, Origin origin) {
  require_utf8(text);
  return jinja::Text(text, origin);
}

jinja::Value value_of(const OrderedJson& json, Origin origin, int depth = 0) {
  check_nesting(depth);
  if (json.is_string()) return text_value(json.get_ref<const std::string&>(), origin);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned()) return jinja::Integer{json.get<uint64_t>()};
  if (json.is_number()) return json.get<int64_t>();
  if (json.is_array()) {
    jinja::Values items;
    for (const OrderedJson& item : json) items.push_back(value_of(item, origin, depth + 1));
    return items;
  }
  if (!json.is_object()) return {};
  jinja::Entries entries;
  for (const auto& [key, item] : json.get_ref<const OrderedJson::object_t&>()) {
    entries.push_back({text_value(key, origin), value_of(item, origin, depth + 1)});
  }
  return entries;
}

/// Templates build tokens from a role, as in `'<|' + role + '|>'`, so a plain word counts as
/// theirs.
jinja::Value message_value(const OrderedJson& message) {
  const auto& role = message.at("role").get_ref<const std::string&>();
  const bool is_trusted = role == "assistant" || role == "system" || role == "developer";
  jinja::Entries entries =
      value_of(message, is_trusted ? Origin::Assistant : Origin::User).entries();
  if (role.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos) {
    jinja::set_entry(entries, jinja::Text("role"), jinja::Text(role));
  }
  return entries;
}

void check(const Conversation& conversation) {
  const auto& [messages, tools, variables, adds_generation_prompt] = conversation;
  if (!messages.is_array() || messages.empty()) {
    throw Error("messages must be a list of at least one message");
  }
  for (size_t at = 0; at < messages.size(); ++at) {
    if (messages[at].contains("role") && messages[at]["role"].is_string()) continue;
    throw Error(fmt::format("messages[{}] must be an object with a role", at));
  }
  const auto is_object = [](const OrderedJson& tool) { return tool.is_object(); };
  if (!tools.is_null() &&
      !(tools.is_array() && std::all_of(tools.begin(), tools.end(), is_object))) {
    throw Error("tools must be a list of objects");
  }
  if (!variables.is_null() && !variables.is_object()) {
    throw Error("chat_template_kwargs must be an object");
  }
  for (const char* name :
       {"messages", "tools", "add_generation_prompt", "chat_template", "continue_final_message"}) {
    if (variables.contains(name))
      throw Error(fmt::format("chat_template_kwargs cannot set {}", name));
  }
}

jinja::Entries variables_of(const Conversation& conversation,
                            const std::map<std::string, std::string>& special_tokens) {
  jinja::Entries variables;
  if (conversation.variables.is_object()) {
    variables = value_of(conversation.variables, Origin::User).entries();
  }
  // The first entry of a name is the one that is found, so the caller's come first.
  const auto add = [&](std::string_view name, jinja::Value value) {
    variables.push_back({jinja::Text(name), std::move(value)});
  };
  jinja::Values messages;
  for (const OrderedJson& message : conversation.messages)
    messages.push_back(message_value(message));
  add("messages", std::move(messages));
  add("tools", value_of(conversation.tools, Origin::User));
  add("documents", {});
  add("add_generation_prompt", conversation.adds_generation_prompt);
  for (const auto& [name, text] : special_tokens) add(name, text_value(text, Origin::Template));
  return variables;
}

/// A template, whose faults name its file.
class TemplateFile {
 public:
  explicit TemplateFile(const TemplateSource& source) : file_(source.file) {
    try {
      template_.emplace(source.text);
    } catch (const Error& fault) {
      throw error_of(fault);
    }
  }

  std::vector<Passage> render(const std::function<jinja::Entries()>& variables) const {
    try {
      return template_->render(variables);
    } catch (const Error& fault) {
      throw error_of(fault);
    }
  }

 private:
  Error error_of(const Error& fault) const {
    const std::string message = fault.message();
    return file_error(file_, message.starts_with("line ") ? "chat template, " + message : message);
  }

  fs::path file_;
  std::optional<jinja::Template> template_;
};

}  // namespace

struct ChatFormat::Templates {
  TemplateFile usual;
  std::optional<TemplateSource>
      for_tools;  ///< Parsed when needed, so a fault in it spares `usual`.
  std::map<std::string, std::string> special_tokens;
};

Conversation parse_conversation(std::string_view json) {
  JsonCheck json_check;
  OrderedJson::sax_parse(json, &json_check);
  OrderedJson given = OrderedJson::parse(json);
  if (!given.is_object()) throw Error(R"(a conversation must be an object with "messages")");
  Conversation conversation;
  for (auto& [key, value] : given.get_ref<OrderedJson::object_t&>()) {
    if (key == "messages") {
      conversation.messages = std::move(value);
    } else if (key == "tools") {
      conversation.tools = std::move(value);
    } else if (key == "chat_template_kwargs") {
      conversation.variables = std::move(value);
    } else if (key == "add_generation_prompt" && value.is_boolean()) {
      conversation.adds_generation_prompt = value.get<bool>();
    } else {
      throw Error(
          fmt::format("a conversation has {:?}, but takes only messages, tools, "
                      "chat_template_kwargs, and true or false as add_generation_prompt",
                      key));
    }
  }
  check(conversation);
  return conversation;
}

std::vector<std::string> chat_format_names() {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(formats_folder(), ignored)) {
    const fs::path& file = entry.path();
    if (file.extension() == ".jinja") names.push_back(file.stem().string());
  }
  std::ranges::sort(names);
  return names;
}

ChatFormat::ChatFormat(const fs::path& model, const std::string& name) {
  ChatFiles files = read_chat_files(model);
  if (!name.empty()) files.templates = {{"default", read_template_file(file_of_format(name))}};
  if (!files.templates.contains("default")) {
    throw file_error(
        model, "this model has no chat template, so give it a plain prompt or name a format; " +
                   choices());
  }
  Templates templates{TemplateFile(files.templates["default"]), {}, files.special_tokens};
  if (files.templates.contains("tool_use")) templates.for_tools = files.templates["tool_use"];
  templates_ = std::make_shared<Templates>(std::move(templates));
}

std::vector<Passage> ChatFormat::spell(const Conversation& conversation) const {
  check(conversation);
  const auto variables = [&] { return variables_of(conversation, templates_->special_tokens); };
  if (conversation.tools.is_null() || !templates_->for_tools) {
    return templates_->usual.render(variables);
  }
  return TemplateFile(*templates_->for_tools).render(variables);
}

std::string ChatFormat::render(const Conversation& conversation) const {
  std::string text;
  for (const Passage& passage : spell(conversation)) text += passage.text;
  return text;
}

std::vector<int64_t> ChatFormat::encode(const Tokenizer& tokenizer,
                                        const Conversation& conversation) const {
  return tokenizer.encode_passages(spell(conversation));
}

/// The template itself shows the token: it is what follows a reply at the end of a conversation or,
/// where nothing does, what starts the user's next turn.
std::vector<int64_t> ChatFormat::end_tokens(const Tokenizer& tokenizer) const {
  constexpr std::string_view kReply = "A reply, 27182818";
  Conversation conversation{.adds_generation_prompt = false};
  const auto add = [&](const char* role, std::string_view text) {
    conversation.messages.push_back({{"role", role}, {"content", text}});
  };
  add("user", "Hello");
  for (const bool is_last : {true, false}) {
    add(is_last ? "assistant" : "user", is_last ? kReply : "Thanks");
    std::string text;
    try {
      text = render(conversation);
    } catch (const Error&) {
      continue;  // A template may refuse a conversation of this shape.
    }
    const size_t at = text.rfind(kReply);
    if (at == std::string::npos) continue;
    const std::string_view after = std::string_view(text).substr(at + kReply.size());
    if (const auto id = tokenizer.control_token_at(without_leading_space(after))) return {*id};
  }
  return {};
}

}  // namespace logos
