#include "runtime/formats/tensor_stream.h"

#include <fmt/format.h>

#include <array>
#include <bit>

#include "runtime/system/files.h"

namespace logos {
namespace {

std::string header_of(const std::string& name, int64_t rows, int64_t cols) {
  std::string text =
      fmt::format(R"({{{:?}:{{"data_offsets":[0,{}],"dtype":"F32","shape":[{},{}]}}}})", name,
                  bytes_of(DType::F32, rows * cols), rows, cols);
  text.resize(round_up(std::ssize(text), 8), ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});
  return std::string(length.data(), length.size()) + text;
}

}  // namespace

void stream_safetensors(const std::filesystem::path& path, const std::string& name, int64_t rows,
                        const std::function<Tensor()>& next_rows) {
  stream_file(path, [&](const WriteBytes& write) {
    for (int64_t done = 0; done < rows;) {
      const Tensor part = next_rows().converted(DType::F32);
      if (done == 0) write(header_of(name, rows, part.cols()));
      write({reinterpret_cast<const char*>(part.bytes()), static_cast<size_t>(part.byte_size())});
      done += part.rows();
    }
  });
}

}  // namespace logos
