// ceilings THREADS: how fast this machine reads memory and multiplies, as JSON.
// With --paced, it measures again for each line of input.
#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

// Independent chains must cover every FMA unit's latency, and still fit the registers.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kChains = 24;
#else
constexpr int kChains = 12;
#endif

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Words = unsigned __attribute__((vector_size(kLanes * sizeof(unsigned))));

constexpr size_t kBufferBytes = size_t{1} << 30U;
[[maybe_unused]] constexpr size_t kHugePage = size_t{2} << 20U;
constexpr size_t kLineBytes = 64;
constexpr size_t kMostStreams = 8;
constexpr int kPasses = 3;
constexpr int64_t kSteps = 20'000'000;

struct alignas(kLineBytes) Line {
  std::array<Words, kLineBytes / sizeof(Words)> words;
};

/// The median time for all the threads to do their work together.
double seconds_for(int threads, const std::function<void(int thread)>& work) {
  std::array<double, kPasses> times{};
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> pool;
    for (int thread = 0; thread < threads; ++thread) pool.emplace_back(work, thread);
    pool.clear();
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[kPasses / 2];
}

/// Keeps the compiler from dropping the work that gave `value`.
template <class Vector>
void keep(Vector value) {
  asm volatile("" : : "m"(value));
}

template <size_t Streams>
void read_streams(const Line* lines, size_t length) {
  Words total{};
  for (size_t index = 0; index < length; ++index) {
#pragma GCC unroll 8
    for (size_t stream = 0; stream < Streams; ++stream) {
#pragma GCC unroll 4
      for (const Words& words : lines[stream * length + index].words) total ^= words;
    }
  }
  keep(total);
}

template <size_t Streams>
double bytes_per_second(const std::vector<Line>& buffer, int threads) {
  // An odd length keeps the streams out of each other's cache sets.
  const size_t length = (buffer.size() / threads / Streams - 1) | 1U;
  const double seconds = seconds_for(threads, [&](int thread) {
    read_streams<Streams>(buffer.data() + thread * Streams * length, length);
  });
  return static_cast<double>(threads * Streams * length * kLineBytes) / seconds;
}

using Bandwidth = double (*)(const std::vector<Line>& buffer, int threads);

template <size_t... Index>
std::array<Bandwidth, kMostStreams> by_streams(std::index_sequence<Index...>) {
  return {bytes_per_second<Index + 1>...};
}

/// In huge pages, as weights are.
std::vector<Line> filled_buffer() {
  std::vector<Line> buffer;
  buffer.reserve(kBufferBytes / kLineBytes);
#ifdef MADV_HUGEPAGE
  void* start = buffer.data();
  size_t bytes = kBufferBytes;
  std::align(kHugePage, kHugePage, start, bytes);
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  // Untouched pages would all be one shared page of zeros.
  buffer.assign(kBufferBytes / kLineBytes, Line{{Words{} + 1}});
  return buffer;
}

void multiply_and_add(int thread) {
  const Floats factor = Floats{} + 1.0F / static_cast<float>(thread + 2);
  std::array<Floats, kChains> chains{};
#pragma GCC unroll 24
  for (int chain = 0; chain < kChains; ++chain) chains[chain] += static_cast<float>(chain);
  for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 24
    for (Floats& chain : chains) chain = chain * factor + factor;
  }
#pragma GCC unroll 24
  for (const Floats& chain : chains) keep(chain);
}

}  // namespace

int main(int count, char** words) {
  const bool is_paced = count == 3 && std::string(words[2]) == "--paced";
  const int threads = count == 2 || is_paced ? std::atoi(words[1]) : 0;
  if (threads < 1) {
    fmt::print(stderr, "usage: ceilings THREADS [--paced]\n");
    return 2;
  }
  const std::vector<Line> buffer = filled_buffer();
  const auto bandwidths = by_streams(std::make_index_sequence<kMostStreams>());
  std::vector<double> trials;
  for (const Bandwidth bandwidth : bandwidths) trials.push_back(bandwidth(buffer, threads));
  const auto best = std::ranges::max_element(trials) - trials.begin();

  const auto measure = [&] {
    const double flops = 2.0 * kLanes * kChains * kSteps * threads;
    fmt::print("{{\"bytes_per_second\": {:.0f}, \"streams\": {}, \"flops_per_second\": {:.0f}}}\n",
               bandwidths[best](buffer, threads), best + 1,
               flops / seconds_for(threads, multiply_and_add));
    std::fflush(stdout);
  };
  if (!is_paced) measure();
  for (std::string line; is_paced && std::getline(std::cin, line);) measure();
  return 0;
}
