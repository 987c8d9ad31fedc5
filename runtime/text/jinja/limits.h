// The limits on a template's time, depth and memory. A template comes with a downloaded model, so
// it is not trusted. The counts belong to the thread, which renders one template at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace logos::jinja {

inline constexpr size_t kMostSourceBytes = size_t{1} << 20;
inline constexpr int64_t kMostSteps = 50'000'000;
inline constexpr size_t kMostBytes = size_t{256} << 20;
inline constexpr int kMostNesting = 100;  ///< Of brackets and tags, and of lists and dicts.
inline constexpr int kMostDepth = 500;    ///< Of expressions, statements and calls in progress.

/// What stops a template. `Template` turns it into an Error.
struct Fault : std::runtime_error {
  explicit Fault(const std::string& message, int at = 0) : runtime_error(message), line(at) {}
  int line;  ///< 0 until the statement or expression in progress fills it in.
};

/// For something that Jinja has and this implementation lacks.
Fault unsupported(std::string_view what, int line = 0);

void allow_steps(int64_t steps);
void spend(size_t steps = 1);

/// For copying or comparing bytes in bulk, which is much quicker than a step for each.
inline void spend_on_bytes(size_t bytes) { spend(1 + bytes / 128); }

void take_memory(size_t bytes);
void return_memory(size_t bytes);

/// One more level of recursion, for as long as it lives.
class Descent {
 public:
  Descent();
  ~Descent();
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
};

/// An allocator that counts against the limits.
template <class T>
struct Metered {
  using value_type = T;

  Metered() = default;
  template <class Other>
  Metered(const Metered<Other>& /*other*/) {}

  T* allocate(size_t count) {
    take_memory(count * sizeof(T));
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* data, size_t count) {
    return_memory(count * sizeof(T));
    std::allocator<T>().deallocate(data, count);
  }
  bool operator==(const Metered&) const = default;
};

template <class T>
using MeteredVector = std::vector<T, Metered<T>>;

template <class T, class... Parts>
std::shared_ptr<T> make_metered(Parts&&... parts) {
  return std::allocate_shared<T>(Metered<T>(), std::forward<Parts>(parts)...);
}

}  // namespace logos::jinja
