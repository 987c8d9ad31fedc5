// Where a batch keeps the state of its sequences, and which text each state has read.
//
// A prompt is read in the workspace, which is the state of the model's usual steps, so it runs as
// fast as it does alone. Its state is then copied to a place, where it joins the others for
// decoding. A place keeps its text when its request ends, for a later prompt that starts alike.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "driver/models/model.h"
#include "driver/transforms/state_copies.h"

namespace logos {

class Places {
 public:
  /// The model and the engine must outlive it.
  Places(Model& model, Engine& engine);

  bool has_room() const;

  /// Gives the workspace the longest start of `text` whose state is known. Returns its length.
  int64_t recall(std::span<const int64_t> text);

  /// The length of the longest start that `text` shares with a known text. A recurrent model cannot
  /// recall that much unless it was saved at just that length.
  int64_t shared_length(std::span<const int64_t> text) const;

  int64_t workspace_length() const { return std::ssize(workspace_); }
  void note_in_workspace(std::span<const int64_t> tokens);

  /// Copies the workspace to a free place, which is then taken. There must be room.
  size_t save_workspace();

  void note_at(size_t place, int64_t token) { places_[place].text.push_back(token); }
  void release(size_t place);

 private:
  struct Place {
    std::vector<int64_t> text;
    bool is_taken = false;
    int64_t last_use = 0;
  };

  /// How much of `text` a state that has read `known` can stand for.
  int64_t usable_length(std::span<const int64_t> known, std::span<const int64_t> text) const;
  size_t place_to_overwrite() const;
  void copy(CompiledStep& step, size_t place, int64_t length);

  StateLayout layout_;
  Trace saving_;
  Trace restoring_;
  Trace forgetting_;
  CompiledStep save_;
  CompiledStep restore_;
  CompiledStep forget_;
  std::vector<int64_t> workspace_;
  std::vector<Place> places_;
  int64_t clock_ = 0;
};

}  // namespace logos
