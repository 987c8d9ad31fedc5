// The command line, as data.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

namespace logos::cli {

/// A wrong command line, as against a fault in a program or its data.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Arguments {
  std::string command;
  std::string subject;  ///< A program's file, a model, or a class's id.

  std::string target = "cpu";
  std::string arch;
  std::string launch;
  std::string cache_in;
  int threads = 0;
  bool simulate = false;
  bool reverse_threads = false;
  bool no_kernel_cache = false;
  bool no_tuning = false;
  std::vector<std::string> schedules;
  double budget = 60;

  bool no_fuse = false;
  std::vector<std::string> disabled;
  std::vector<std::string> required;
  std::vector<std::string> class_folders;

  std::string weights;
  std::string activations;
  std::string cache;
  bool fast = false;

  std::vector<std::string> settings;
  std::vector<std::string> inputs;
  std::vector<std::string> keep;
  std::string entry;
  std::string emit;

  std::string program;
  int64_t context = 0;
  int64_t block = 0;
  bool many_rows = false;

  std::string output;
  std::string html;
  std::string gpu;
  bool json = false;

  std::vector<std::string> prompts;
  std::set<size_t> prompt_files;  ///< Which of the prompts are the names of files.
  std::vector<std::string> stops;
  std::optional<int64_t> max_tokens;
  bool chat = false;
  std::string chat_format;
  std::string messages_file;
  bool renders = false;
  std::optional<std::string> system;

  std::string host = "127.0.0.1";
  int port = 8000;
  std::optional<std::string> api_key;
  std::string name;
  int64_t parallel = 8;
  int64_t queue = 256;

  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  bool ignore_generation_config = false;
  std::optional<uint64_t> sample_seed;

  std::optional<std::string> tokens;
  std::string text_file;
  std::string image_file;
  int64_t top = 5;

  std::optional<int64_t> prefill;
  std::optional<int64_t> decode;
  int64_t depth = 0;
  int repeats = 3;
  bool paced = false;

  uint64_t seed = 0;
  double tolerance = 1e-4;
  bool no_precision = false;

  bool stdio = false;
  unsigned time_limit = 5;
};

/// Gives nothing if the words only asked for help or the version, which it has then printed.
std::optional<Arguments> parse_arguments(int count, const char* const* words);

}  // namespace logos::cli
