#include "runtime/formats/hub/hub_name.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <filesystem>
#include <span>
#include <vector>

namespace logos {
namespace {

using Parts = std::vector<std::string>;

constexpr size_t kLongestName = 1024;

Parts parts_of(const std::string& path) {
  Parts parts(1);
  for (const char c : path) {
    if (c == '/') {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

std::string joined(std::span<const std::string> parts) {
  return fmt::format("{}", fmt::join(parts, "/"));
}

/// Whether each part starts as a word does, and goes on with `others` too.
bool is_made_of(const std::string& path, std::string_view others) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return std::ranges::all_of(parts_of(path), [&](const std::string& part) {
    return !part.empty() && is_word(part[0]) && std::ranges::all_of(part, [&](char c) {
      return is_word(c) || others.find(c) != std::string_view::npos;
    });
  });
}

bool is_gguf(const std::string& path) { return in_lower_case(path).ends_with(".gguf"); }

bool remove_prefix(std::string& text, std::string_view prefix) {
  if (!in_lower_case(text).starts_with(prefix)) return false;
  text.erase(0, prefix.size());
  return true;
}

/// Takes the hub's address off the front.
bool remove_address(std::string& text) {
  if (remove_prefix(text, "hf://")) return true;
  for (const char* scheme : {"https://", "http://", ""}) {
    for (const char* host : {"huggingface.co/", "www.huggingface.co/", "hf.co/"}) {
      if (remove_prefix(text, fmt::format("{}{}", scheme, host))) return true;
    }
  }
  return false;
}

std::string unescaped(const std::string& text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const char* digits = text.data() + at + 1;
    if (text[at] == '%' && at + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      plain += static_cast<char>(byte);
      at += 2;
    } else {
      plain += text[at];
    }
  }
  return plain;
}

/// Removes `mark` and what follows it, up to `next` or the end, and returns what followed.
std::optional<std::string> remove_marked(std::string& text, char mark, char next) {
  const size_t start = text.find(mark);
  if (start == std::string::npos) return std::nullopt;
  const size_t length = std::min(text.find(next, start), text.size()) - start;
  const std::string marked = text.substr(start + 1, length - 1);
  text.erase(start, length);
  return marked;
}

/// `parts` are a revision and then perhaps a file. A pull request's revision has three parts.
void set_revision_and_file(std::span<const std::string> parts, HubName& name) {
  const size_t length = parts.size() >= 3 && parts[0] == "refs" ? 3 : 1;
  name.revision = unescaped(joined(parts.first(length)));
  name.file = joined(parts.subspan(length));
}

}  // namespace

std::string in_lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::optional<HubName> parse_hub_name(const std::string& text) {
  if (text.size() > kLongestName) return std::nullopt;
  std::string rest = text;
  const bool is_address = remove_address(rest);
  if (is_address) {
    rest = rest.substr(0, rest.find_first_of("?#"));
    if (rest.ends_with('/')) rest.pop_back();
  }
  const std::optional<std::string> tag = remove_marked(rest, ':', '@');
  const std::optional<std::string> revision = remove_marked(rest, '@', ':');
  const Parts parts = parts_of(rest);
  const size_t named = std::min<size_t>(parts.size(), 2);
  const std::span<const std::string> within = std::span(parts).subspan(named);

  HubName name{.typed = text, .repository = joined(std::span(parts).first(named))};
  if (is_address && within.size() >= 2 && !revision &&
      (within[0] == "tree" || within[0] == "blob" || within[0] == "resolve")) {
    set_revision_and_file(within.subspan(1), name);
  } else if (revision && is_gguf(*revision) && within.empty()) {
    set_revision_and_file(parts_of(*revision), name);
  } else {
    name.revision = revision.value_or(name.revision);
    name.file = joined(within);
  }
  if (is_address) name.file = unescaped(name.file);
  if (tag) {
    if (!name.file.empty() || tag->empty()) return std::nullopt;
    if (is_gguf(*tag)) {
      name.file = *tag;
    } else if (*tag != "latest") {
      name.tag = *tag;
    }
  }

  // The models that have no owner are old ones, and none has a dot in its name, as a file would.
  const bool is_sound =
      is_made_of(name.repository, named == 1 ? "-" : "-.") && is_made_of(name.revision, "-.+") &&
      (name.tag.empty() || (is_made_of(name.tag, "-.") && parts_of(name.tag).size() == 1)) &&
      (name.file.empty() ? !rest.ends_with('/')
                         : is_made_of(name.file, "-.+ ()=,") && is_gguf(name.file));
  if (!is_sound) return std::nullopt;
  if (is_address || tag || revision) return name;

  // What looks like a GGUF file in a folder here is one that is missing.
  std::error_code unreachable;
  const bool is_path =
      is_gguf(text) && (name.file.empty() || std::filesystem::exists(parts[0], unreachable));
  return is_path ? std::nullopt : std::optional(name);
}

}  // namespace logos
