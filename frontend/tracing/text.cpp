#include "frontend/tracing/text.h"

#include <algorithm>

#include "ir/diagnostic.h"

namespace logos::frontend {

Text::Text(std::string bytes) {
  Data data{std::move(bytes)};
  if (!std::ranges::all_of(data.bytes, starts_code_point)) {
    for (uint32_t place = 0; place < data.bytes.size(); ++place) {
      if (starts_code_point(data.bytes[place])) data.starts.push_back(place);
    }
  }
  data_ = std::make_shared<const Data>(std::move(data));
}

int64_t Text::length() const {
  return data_->starts.empty() ? std::ssize(data_->bytes) : std::ssize(data_->starts);
}

Text Text::character(int64_t index) const {
  const std::vector<uint32_t>& starts = data_->starts;
  if (starts.empty()) return str().substr(index, 1);
  const size_t end = index + 1 < length() ? starts[index + 1] : str().size();
  return str().substr(starts[index], end - starts[index]);
}

}  // namespace logos::frontend
