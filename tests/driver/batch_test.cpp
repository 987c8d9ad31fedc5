// A request in a batch gets what it gets alone, whatever comes and goes beside it.
#include "driver/models/batch.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include <numeric>
#include <random>

#include "driver/compiler.h"
#include "driver/models/inference.h"
#include "ir/reference.h"
#include "runtime/formats/tensor_file.h"
#include "tests/scratch_folder.h"

namespace logos {
namespace {

using Tokens = std::vector<int64_t>;

constexpr int64_t kVocabulary = 53;
constexpr int64_t kContext = 70;

constexpr const char* kProgram = R"(## Use "layers"
## Main
Let count be a size up to the setting "block".
Let position be an input from 1 to the setting "context".
Let Tokens be a count by 1 input tensor of Int.
Let X be rows Tokens of a random 53 by 32 tensor.
{}
Let Logits be X matmul (a random 32 by 53 tensor with seed 1).
Output Logits.
)";

constexpr const char* kCached = R"(Set X to X plus cached attention "a" of X over X and X
    with 2 heads 2 groups from position scaled by 0.5.)";
constexpr const char* kWindowed = R"(Set X to X plus windowed attention "a" of X over X and X
    with 2 heads 2 groups from position seeing 9 rows scaled by 0.5.)";
constexpr const char* kRecurrent = R"(Let Recent be a 4 by 32 state tensor.
Set X to causal conv of X with weight (a random 4 by 32 tensor) state Recent over 4 taps.)";

struct Served {
  Tokens tokens;
  int64_t cached_tokens = 0;
  std::optional<StopReason> stop;
};

class TinyModel : public ScratchFolder {
 public:
  ModelOptions options_for(const std::string& layer) {
    write("config.json", "{}");
    write_safetensors(path() / "model.safetensors", {});
    return {.program = write("model.lg", fmt::format(kProgram, layer)),
            .context = kContext,
            .block = 7};
  }

  /// On the reference, where op::Sample chooses each token.
  Tokens alone(ModelOptions options, const Request& request) {
    options.sampling = request.sampling.sample;
    Model model(path(), options);
    const std::unique_ptr<Engine> reference = make_reference_engine();
    Sequence sequence(model, *reference, request.sampling.seed);
    Tokens tokens;
    generate(sequence, request.prompt, {request.max_tokens, request.end_tokens},
             [&](int64_t token) { tokens.push_back(token); });
    return tokens;
  }

  const Compiler compiler{{.target_options = {.threads = 1}}};
  const std::unique_ptr<Engine> engine = compiler.make_engine();
};

void take_step(Batch& batch, std::map<RequestId, Served>& served) {
  for (const Report& report : batch.step()) {
    Served& own = served[report.request];
    REQUIRE(!own.stop);
    if (report.token) own.tokens.push_back(report.token->token);
    own.cached_tokens = report.cached_tokens;
    own.stop = report.stop;
  }
}

Served serve(Batch& batch, const Request& request) {
  std::map<RequestId, Served> served;
  const RequestId id = batch.add(request);
  while (!batch.is_idle()) take_step(batch, served);
  return served[id];
}

Tokens counting(int64_t first, int64_t count) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

Tokens joined(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

TEST_CASE_FIXTURE(TinyModel, "requests that join, leave and share prefixes get their own tokens") {
  const std::vector<op::Sample> samples{{.temperature = 0},
                                        {.temperature = 2},
                                        {.temperature = 3, .top_k = 7, .penalty = 1.5},
                                        {.temperature = 2, .top_p = 0.7, .min_p = 0.1}};
  for (const std::string layer : {kCached, kWindowed, kRecurrent}) {
    CAPTURE(layer);
    ModelOptions options = options_for(layer);
    options.sequences = 3;
    Model model(path(), options);
    Batch batch(model, *engine);
    std::mt19937_64 chance(5);
    const auto below = [&](int64_t end) { return static_cast<int64_t>(chance() % end); };

    std::map<RequestId, Request> requests;
    std::map<RequestId, Served> served;
    std::vector<Tokens> texts{counting(0, 50)};
    for (int turn = 0; turn < 30; ++turn) {
      Tokens prompt = texts[below(std::ssize(texts))];
      prompt.resize(std::min(std::ssize(prompt), below(66)));
      for (int64_t more = below(4); more >= 0; --more) prompt.push_back(below(kVocabulary));
      texts.push_back(prompt);
      const Request request{prompt, below(20), {3}, {samples[below(4)], chance()}};
      const RequestId id = batch.add(request);
      requests.emplace(id, request);
      for (int64_t steps = below(12); steps > 0; --steps) take_step(batch, served);
      if (turn % 5 == 4) {
        batch.cancel(id);
        requests.erase(id);
      }
    }
    while (!batch.is_idle()) take_step(batch, served);

    int64_t cached = 0;
    for (const auto& [id, request] : requests) {
      CHECK(served[id].stop);
      CHECK(served[id].tokens == alone(options, request));
      cached += served[id].cached_tokens;
    }
    CHECK(cached > 0);
  }
}

TEST_CASE_FIXTURE(TinyModel, "a shared prefix is read once, or twice by a recurrent model") {
  for (const auto& [layer, second] : {std::pair{kCached, 20}, {kRecurrent, 0}}) {
    ModelOptions options = options_for(layer);
    options.sequences = 3;
    Model model(path(), options);
    Batch batch(model, *engine);
    const Tokens system = counting(0, 20);
    CHECK(serve(batch, {joined(system, {30, 31}), 2}).cached_tokens == 0);
    CHECK(serve(batch, {joined(system, {40, 41}), 2}).cached_tokens == second);
    const Tokens third = joined(system, {50, 51});
    const Served reply = serve(batch, {third, 4});
    CHECK(reply.cached_tokens == 20);
    // The next turn of a conversation starts with all that the model has read.
    CHECK(serve(batch, {joined(joined(third, reply.tokens), {1}), 2}).cached_tokens == 25);
  }
}

TEST_CASE("penalties and biases change the choice as the OpenAI API defines them") {
  const std::vector<float> logits{5, 4.5, 3, 0};
  const Tokens text{1, 0, 0};  // The first was the prompt.
  CHECK(draw_token(logits, {}, text, 1) == 0);
  CHECK(draw_token(logits, {.presence_penalty = 0.4}, text, 1) == 0);
  CHECK(draw_token(logits, {.presence_penalty = 2}, text, 1) == 1);
  CHECK(draw_token(logits, {.frequency_penalty = 0.4}, text, 1) == 1);
  CHECK(draw_token(logits, {.logit_bias = {{3, 6}}}, text, 1) == 3);
}

}  // namespace
}  // namespace logos
