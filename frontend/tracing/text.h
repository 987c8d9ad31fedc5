// A Text value. Copies share it, and finding a character takes the same time wherever it stands.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace logos::frontend {

class Text {
 public:
  Text(std::string bytes);

  const std::string& str() const { return data_->bytes; }

  /// Both count code points, and `index` starts at 0.
  int64_t length() const;
  Text character(int64_t index) const;

 private:
  struct Data {
    std::string bytes;
    std::vector<uint32_t> starts{};  ///< The offset of each code point. It is empty for ASCII.
  };
  std::shared_ptr<const Data> data_;
};

}  // namespace logos::frontend
