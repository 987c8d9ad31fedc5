// Random programs with state, and how one that fails is made small.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace logos {

struct RandomSentence {
  std::string text;
  std::string stand_in{};  ///< Declares an input of the name and type that `text` computes.
};

using RandomProgram = std::vector<RandomSentence>;

RandomProgram random_program(uint64_t seed);

std::string text_of(const RandomProgram& program);

/// Drops sentences, or puts their stand-ins in their place, for as long as the text still `fails`.
/// Some of the texts that it asks about are not valid programs.
RandomProgram shrunk(RandomProgram program, const std::function<bool(const std::string&)>& fails);

}  // namespace logos
