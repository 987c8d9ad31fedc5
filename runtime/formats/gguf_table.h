// The syntax of the tables in stdlib/gguf/, which say how to read an architecture's GGUF files.
// docs/gguf-tables.md describes it.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "ir/checkpoint.h"

namespace logos::gguf {

struct Term {
  enum class Kind : uint8_t { Literal, Name, Tensor, Call };

  Kind kind = Kind::Literal;
  std::string name{};  ///< For a call, that of the function or the operator.
  Setting literal{};
  std::vector<Term> operands{};
};

struct Rule {
  enum class Kind : uint8_t {
    Set,
    SetEachLayer,
    Let,
    Weight,
    Move,
    MoveWeights,
    Ignore,
    Drop,
    Refuse
  };

  Kind kind = Kind::Set;
  std::string subject{};  ///< The name, the prefix or the message that follows the verb.
  Term term{};
  std::string place{};  ///< "FILE:LINE"
};

/// The rules in order, with those of another table in the place of each `use`.
std::vector<Rule> read_table(const std::filesystem::path& path);

}  // namespace logos::gguf
