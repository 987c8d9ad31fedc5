#include "driver/models/places.h"

#include <algorithm>
#include <ranges>
#include <tuple>

namespace logos {
namespace {

int64_t common_length(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

Places::Places(Model& model, Engine& engine)
    : layout_(model.trace(ModelStep::OneRow).graph, model.context(), model.sequences()),
      saving_(layout_.saving()),
      restoring_(layout_.restoring()),
      forgetting_(layout_.forgetting()),
      save_(saving_, engine),
      restore_(restoring_, engine),
      forget_(forgetting_, engine),
      places_(model.sequences()) {}

bool Places::has_room() const { return !std::ranges::all_of(places_, &Place::is_taken); }

int64_t Places::usable_length(std::span<const int64_t> known, std::span<const int64_t> text) const {
  const int64_t common = common_length(known, text);
  const int64_t length = std::ssize(known);
  return common == length || length <= layout_.longest_rewindable() ? common : 0;
}

int64_t Places::shared_length(std::span<const int64_t> text) const {
  int64_t longest = common_length(workspace_, text);
  for (const Place& place : places_) longest = std::max(longest, common_length(place.text, text));
  return longest;
}

int64_t Places::recall(std::span<const int64_t> text) {
  const auto usable_at = [&](const Place& place) { return usable_length(place.text, text); };
  const auto best = std::ranges::max_element(places_, {}, usable_at);
  int64_t length = usable_length(workspace_, text);
  if (usable_at(*best) > length) {
    length = usable_at(*best);
    best->last_use = ++clock_;
    copy(restore_, best - places_.begin(), length);
  } else if (length == 0) {
    forget_.apply();
  }
  workspace_.assign(text.begin(), text.begin() + length);
  return length;
}

void Places::note_in_workspace(std::span<const int64_t> tokens) {
  workspace_.insert(workspace_.end(), tokens.begin(), tokens.end());
}

/// An earlier turn of the same conversation goes first, since the new text holds all of it, which
/// also keeps the memory in use small. Otherwise the place that has been unused longest goes.
size_t Places::place_to_overwrite() const {
  const auto worth = [&](const Place& place) {
    const int64_t length = std::ssize(place.text);
    const bool is_outgrown = length != 0 && common_length(place.text, workspace_) == length &&
                             workspace_length() <= layout_.longest_rewindable();
    return std::tuple(place.is_taken, !is_outgrown, place.last_use);
  };
  return std::ranges::min_element(places_, {}, worth) - places_.begin();
}

size_t Places::save_workspace() {
  const size_t place = place_to_overwrite();
  copy(save_, place, workspace_length());
  places_[place] = {workspace_, /*is_taken=*/true};
  return place;
}

void Places::release(size_t place) {
  places_[place].is_taken = false;
  places_[place].last_use = ++clock_;
}

/// The rows of the tokens that both sides have already read are left alone.
void Places::copy(CompiledStep& step, size_t place, int64_t length) {
  const int64_t first = std::min(common_length(places_[place].text, workspace_), length - 1);
  step.set_scalars(layout_.scalars_for({static_cast<int64_t>(place), first, length - first}));
  step.apply();
}

}  // namespace logos
