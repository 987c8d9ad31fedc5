#include "models.h"

#include "driver/models/predictor.h"
#include "pytorch.h"
#include "runtime/formats/checkpoint.h"
#include "runtime/formats/generation_config.h"
#include "runtime/text/chat_session.h"
#include "runtime/text/stop_strings.h"
#include "setup.h"

namespace logos::python {
namespace {

namespace fs = std::filesystem;
using namespace nb::literals;

using Tokens = std::vector<int64_t>;

void bind_predictor(nb::module_& module) {
  module.def("find_model", find_model, WithoutGil());
  module.def("end_tokens", end_tokens, WithoutGil());
  const nb::class_<op::Sample> sample(module, "Sampling");
  const auto sampling = [](const GenerationConfig& self, std::optional<double> temperature,
                           std::optional<int64_t> top_k, std::optional<double> top_p,
                           std::optional<double> min_p, std::optional<double> penalty) {
    return self.sampling({temperature, top_k, top_p, min_p, penalty});
  };
  nb::class_<GenerationConfig>(module, "GenerationConfig")
      .def(nb::init<>())
      .def(nb::init<fs::path>())
      .def("sampling", sampling, "temperature"_a.none(), "top_k"_a.none(), "top_p"_a.none(),
           "min_p"_a.none(), "penalty"_a.none())
      .def("max_tokens", &GenerationConfig::max_tokens);

  const auto construct = [](Predictor* self, const fs::path& folder, const Setup& setup,
                            const std::optional<fs::path>& program, int64_t context,
                            int64_t block) {
    new (self) Predictor(setup.compiler(), folder,
                         {.program = program.value_or(""),
                          .environment = setup.environment(),
                          .context = context,
                          .block = block});
  };
  const auto advance = [](Predictor& self, const Tokens& text, const op::Sample& sampling,
                          uint64_t seed) { return self.advance(text, sampling, seed); };
  const auto logits = [](Predictor& self, const Tokens& text, bool for_torch) {
    return tensor_to_python(without_gil([&] { return self.logits(text); }), for_torch);
  };
  const auto explain = [](const Predictor& self, const std::string& title, bool as_json,
                          bool many_rows) {
    const Trace& trace = self.model().trace(many_rows ? ModelStep::LastRow : ModelStep::OneRow);
    return report(self.compiler(), trace.graph, title, as_json);
  };
  const auto group_prompts = [](Predictor& self, const std::vector<int64_t>& lengths) {
    return self.model().group_prompts(lengths);
  };
  nb::class_<Predictor>(module, "Predictor")
      .def("__init__", construct, "folder"_a, "setup"_a, "program"_a.none(), "context"_a, "block"_a,
           WithoutGil())
      .def("context", [](const Predictor& self) { return self.model().context(); })
      .def("advance", advance, WithoutGil())
      .def("logits", logits)
      .def("group_prompts", group_prompts, WithoutGil())
      .def("start_batch", &Predictor::start_batch, nb::rv_policy::reference, WithoutGil())
      .def("explain", explain, WithoutGil());
}

void bind_batch(nb::module_& module) {
  const auto add = [](Batch& self, const Tokens& prompt, int64_t max_tokens, const Tokens& ends,
                      const op::Sample& sampling, uint64_t seed) {
    return self.add({prompt, max_tokens, ends, {sampling, seed}});
  };
  const auto step = [](Batch& self) {
    std::vector<std::pair<RequestId, std::optional<int64_t>>> tokens;
    for (const Report& report : self.step()) {
      if (report.failure) throw Error(*report.failure);
      if (report.token) tokens.emplace_back(report.request, report.token->token);
      if (report.stop) tokens.emplace_back(report.request, std::nullopt);
    }
    return tokens;
  };
  nb::class_<Batch>(module, "Batch")
      .def("add", add, WithoutGil())
      .def("step", step, WithoutGil())
      .def("cancel", &Batch::cancel)
      .def("is_idle", &Batch::is_idle);
}

void bind_text(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def(nb::init<fs::path>(), WithoutGil())
      .def("encode", &Tokenizer::encode)
      .def("encode_prompt", &Tokenizer::encode_prompt)
      .def("encode_plain",
           [](const Tokenizer& self, const std::string& text) {
             return self.encode_passages(std::array{Passage{text}});
           })
      .def("decode", [](const Tokenizer& self, const Tokens& ids) { return self.decode(ids); });
  module.def("check_stop_strings", check_stop_strings);
  nb::class_<StoppingStream>(module, "StoppingStream")
      .def(nb::init<Tokenizer, std::vector<std::string>>())
      .def("push", &StoppingStream::push)
      .def("finish", &StoppingStream::finish)
      .def("has_stopped", &StoppingStream::has_stopped);

  const auto render = [](const ChatFormat& self, const std::string& json) {
    return self.render(parse_conversation(json));
  };
  const auto encode = [](const ChatFormat& self, const Tokenizer& tokenizer,
                         const std::string& json) {
    return self.encode(tokenizer, parse_conversation(json));
  };
  nb::class_<ChatFormat>(module, "ChatFormat")
      .def(nb::init<fs::path, std::string>())
      .def("render", render, WithoutGil())
      .def("encode", encode, WithoutGil())
      .def("end_tokens", &ChatFormat::end_tokens);
  const auto after = [](const ChatSession& self, const Tokens& reply, const std::string& user) {
    return self.after(reply, user);
  };
  nb::class_<ChatSession>(module, "ChatSession")
      .def(nb::init<ChatFormat, Tokenizer, std::optional<std::string>>(), "format"_a, "tokenizer"_a,
           "system"_a.none())
      .def("after", after, WithoutGil())
      .def("prompt", &ChatSession::prompt);
}

}  // namespace

void bind_models(nb::module_& module) {
  module.attr("MODEL_SETTINGS") =
      std::vector<std::string>(kModelSettings.begin(), kModelSettings.end());
  bind_predictor(module);
  bind_batch(module);
  bind_text(module);
}

}  // namespace logos::python
