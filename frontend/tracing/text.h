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

  /// These count code points, the second from 0.
  int64_t length() const;
  Text character(int64_t index) const;

 private:
  struct Data {
    std::string bytes;
    std::vector<uint32_t> starts{};  ///< Of each code point; empty if each is one byte.
  };
  std::shared_ptr<const Data> data_;
};

}  // namespace logos::frontend
