// The graphs that programs become, and when they are run.
#include <doctest/doctest.h>

#include <cmath>

#include "ir/reference.h"
#include "tests/frontend/support.h"
#include "tests/golden.h"
#include "tests/scratch_folder.h"

namespace logos::testing {
namespace {

const std::string kX = "Let X be a 2 by 2 tensor of Real.\n";

Names ops_of(const Graph& graph) {
  Names ops;
  for (const Node& node : graph.nodes) {
    if (!node.is_leaf()) ops.push_back(op_name(node));
  }
  return ops;
}

Names result_names(const Graph& graph) {
  Names names;
  for (const Result& result : graph.results) names.push_back(result.name);
  return names;
}

Names result_names(const std::map<std::string, Tensor>& results) {
  Names names;
  for (const auto& [name, tensor] : results) names.push_back(name);
  return names;
}

/// The reference, with a record of what it was asked to do.
struct WatchedEngine : Engine {
  struct Run : Executable {
    std::vector<Tensor> run(Bindings bindings) override {
      for (const Node& node : graph.nodes) {
        if (!node.is<op::SetRows>() || !graph[node.operands[0]].is<op::Input>()) continue;
        const Tensor& table = bindings.inputs[graph[node.operands[0]].as<op::Input>().slot];
        owner->could_write_in_place.push_back(table.is_sole_owner());
      }
      return owner->reference->prepare(graph)->run(std::move(bindings));
    }
    WatchedEngine* owner = nullptr;
    Graph graph;
  };

  DType real_type() const override { return DType::F64; }
  void reset_state() override {}
  std::unique_ptr<Executable> prepare(const Graph& graph) override {
    graphs.push_back(graph);
    auto run = std::make_unique<Run>();
    run->owner = this;
    run->graph = graph;
    return run;
  }

  std::unique_ptr<Engine> reference = make_reference_engine();
  std::vector<Graph> graphs;
  std::vector<bool> could_write_in_place;
};

TEST_CASE("compound phrases become the ops that fusion classes match") {
  check_golden("tests/frontend/golden/desugared.txt", to_string(trace(R"(
Let X be a 3 by 4 tensor of Real.
Let W be a 1 by 4 tensor of Real.
Let Router be a 4 by 2 tensor of Real.
Let Experts be a 8 by 4 tensor of Real.
Let Biases be a 2 by 4 tensor of Real.
Let Glu be swiglu of X and (X scaled by 2 capped at 30).
Let Normal be rmsnorm of X plus X with weight W.
Let Decay be decay of X with bias W rate W.
Let Whole be l2norm of X across 2 heads as a whole.
Let Mixed be causal attention of X over X and X with 4 heads 4 groups from 1 capped at 9
    with linear biases W.
Let Moe be moe of X with router Router gate Experts plus Biases up Experts down Experts
    choosing 2 of 2 by sigmoid scaled by 2.5.)")
                                                                    .graph));
}

TEST_CASE("results are what is unread, changed, shown or kept") {
  const std::string program = kX + R"(Let Unused be a 1 by 1 tensor of Real.
Let Inner be relu of X.
Let Shown be Inner plus X.
Show Shown.
Let Unread be silu of Shown.
Set row 1 of X to row 2 of Inner.
Let best be argmax of X.)";
  CHECK(result_names(results_of(program)) == Names{"Shown", "Unread", "X", "best"});
  CHECK(result_names(trace(program).graph) == Names{"Shown", "X", "Unread", "best"});
  CHECK(results_of(program, {.keep = {"Inner"}}).contains("Inner"));
  CHECK(results_of(program).at("best").dtype() == DType::I64);
  CHECK(result_names(results_of(program + "\nOutput Inner.")) == Names{"Inner"});
}

TEST_CASE("a tensor is a value, across runs of the graph too") {
  const Environment environment{.inputs = {{"X", tensor_of(2, 2, {1, 2, 3, 4})}}};
  CHECK(output_of(kX + R"(Let Old be X.
Let Twice be X plus X.
Set item 1 of X to 9.
Set row 2 of X to row 1 of Twice.
Let Middle be X.
Show X.
Set item 2 of X to 7.
Set row 1 of Twice to row 1 of X.
Show [Old, Middle, Twice].)",
                  environment) == "[9, 2, 2, 4]\n[[1, 2, 3, 4], [9, 2, 2, 4], [9, 7, 6, 8]]\n");
  CHECK(items_of(environment.inputs.at("X")) == Numbers{1, 2, 3, 4});
}

TEST_CASE("a straight program is one graph, which stores nothing that is dead") {
  WatchedEngine engine;
  run_program(*parse("## To f (A: a tensor):\n    Let B be relu of A.\n    Return silu of B.\n"
                     "## Main\n" +
                     kX +
                     "Set item 1 of X to 1.\nLet Y be f(X).\nLet Z be f(Y).\n"
                     "Let best be argmax of Z.\nShow best."),
              {}, engine);
  REQUIRE(engine.graphs.size() == 1);
  CHECK(result_names(engine.graphs[0]) == Names{"best"});
}

TEST_CASE("a decode loop repeats one graph, and hands over its caches") {
  WatchedEngine engine;
  run_program(*parse(read_text(kRoot / "examples/decode_loop.lg")), {}, engine);
  REQUIRE(engine.graphs.size() == 10);
  for (const Graph& graph : engine.graphs) CHECK(ops_of(graph) == ops_of(engine.graphs[0]));
  CHECK(engine.could_write_in_place == std::vector<bool>(20, true));
}

TEST_CASE("a number that changes in a loop becomes an input, and one that does not stays fixed") {
  std::string shown;
  WatchedEngine engine;
  run_program(*parse(kX + R"(Let N be a 1 by 1 tensor of Int.
Repeat for i from 1 to 4:
    Let Y be (X plus 2) scaled by (i * 0.5).
    Let M be N plus i.
    Show "{item 1 of Y} {M}".)"),
              {.show = [&](const std::string& line) { shown += line + ';'; }}, engine);
  CHECK(shown == "1 [1];2 [2];3 [3];4 [4];");
  std::vector<Numbers> fixed;
  for (const Graph& graph : engine.graphs) {
    Numbers& numbers = fixed.emplace_back();
    for (const Node& node : graph.nodes) {
      if (node.is<op::Number>()) numbers.push_back(node.as<op::Number>().real);
    }
  }
  CHECK(fixed == std::vector<Numbers>{{2, 0.5, 1}, {2}, {2}, {2}});
}

TEST_CASE("a shift's amount may change in a loop") {
  CHECK(output_of("Let N be a 1 by 1 tensor of Int.\nRepeat for i from 1 to 3:\n"
                  "    Show (N plus 8) shifted right by i.") == "[4]\n[2]\n[1]\n");
}

TEST_CASE("a literal list of Reals stays one") {
  CHECK(output_of("Let ws be [0.5, 1.5].\nSet item 1 of ws to 1.\nPush 3 to ws.\n"
                  "Show [item 1 of ws / 2, item 3 of ws / 2].") == "[0.5, 1.5]\n");
}

TEST_CASE("a long loop runs in pieces") {
  WatchedEngine engine;
  const auto results =
      run_program(*parse(kX + "Repeat for i from 1 to 5000:\n    Set X to X plus 1."), {}, engine);
  CHECK(engine.graphs.size() > 1);
  CHECK(items_of(results.at(0).tensor) == Numbers(4, 5000));
}

TEST_CASE("a traced program gives what a run gives") {
  const std::string program = kX + R"(Let Y be X plus the tensor [1, 2].
Set item -1 of Y to 9.
Let total be item 1 of Y * 2.
Show "{total}".
Let Z be rows (the tensor [[2], [1]] of Int) of Y side by side.)";
  const Trace traced = trace(program);
  const auto results = make_reference_engine()->prepare(traced.graph)->run(traced.bindings);
  CHECK(items_of(results.back()) == Numbers{1, 9, 1, 2});
  CHECK(items_of(results_of(program).at("Z")) == Numbers{1, 9, 1, 2});
}

TEST_CASE("each expert adds its own biases") {
  const auto results = results_of(R"(Let X be the tensor [2].
Let Column be the tensor [[1], [2], [3]].
Let Y be moe of X with router (the tensor [0, 0, 0]) plus (the tensor [-9, 0, ln(3)])
    gate Column plus (Column * 0.1) up Column plus (Column * 10) down Column plus (Column * 100)
    choosing 2 of 3.)");
  const auto expert = [](double e) {
    const double gate = 2 * e + 0.1 * e;
    return e * gate / (1 + std::exp(-gate)) * (2 * e + 10 * e) + 100 * e;
  };
  CHECK(results.at("Y").real_at(0) == doctest::Approx(0.25 * expert(2) + 0.75 * expert(3)));
}

TEST_CASE("readReals fills a tensor from a file of its size") {
  const ScratchFolder folder;
  const Tensor data = tensor_of(2, 2, {1.5, -2, 3, 4});
  const std::string bytes(reinterpret_cast<const char*>(data.bytes()), data.byte_size());
  const auto reading = [&](const std::string& contents) {
    return kX + "Set X to readReals(\"" + folder.write("x.bin", contents).string() +
           "\").\nShow X.";
  };
  CHECK(output_of(reading(bytes)) == "[1.5, -2, 3, 4]\n");
  CHECK(codes_of(reading(bytes + "!")) == Names{"E0407"});
}

TEST_CASE("settings and entries choose what is traced") {
  const std::string program = R"(## To wide:
    Let D be the setting "width" or 24.
    Let X be a 1 by D tensor of Real.
    If the setting "halved" or false:
        Set X to X scaled by the setting "factor" or 0.5.
    Show the setting "label" or "none".)";
  CHECK(trace(program, {.entry = "wide"}).names.at(0).type == "a 1 by D (24) tensor of Real");
  const Environment varied{
      .entry = "wide",
      .settings = {{"width", "8"}, {"halved", "true"}, {"factor", "2"}, {"label", "007"}}};
  CHECK(trace(program, varied).names.at(0).type == "a 1 by D (8) tensor of Real");
  CHECK(ops_of(trace(program, varied).graph) == Names{"multiply"});
  CHECK(output_of(program, varied) == "007\n");
}

const std::string kStep = R"(## To remember (X: a T by D tensor) at (place: Int):
    Let Log be a 4 by D state tensor of Real.
    Set rows from place of Log to X.
    Return the row sums of transpose of Log.
## Main
Let count be a size up to 3.
Let position be an input from 1 to 4.
Let X be a count by 1 input tensor of Real.
Let Total be a 1 by 1 state tensor of Real.
Set Total to Total plus (remember X at position) plus remember (X * the tensor [10]) at position.
Output Total.)";

TEST_CASE("an interface fixes what a graph takes, and its state lasts between runs") {
  const Trace many = trace(kStep);
  const Trace one = trace(kStep, {.settings = {{"count", "1"}}});
  CHECK(many.graph.scalars.size() == 2);
  CHECK(one.graph.scalars.size() == 1);
  CHECK(many.bindings.inputs.size() == 1);
  CHECK(many.graph.updates.size() == 3);

  const auto engine = make_reference_engine();
  CHECK(engine->prepare(many.graph)->run({{2, 1}, {tensor_of(2, 1, {1, 2})}})[0].real_at(0) == 33);
  CHECK(engine->prepare(one.graph)->run({{3}, {tensor_of(1, 1, {4})}})[0].real_at(0) == 33 + 77);
}

TEST_CASE("a run takes a size from its input, and state in and out by name") {
  const auto results = results_of(
      kStep, {.settings = {{"position", "2"}},
              .inputs = {{"X", tensor_of(2, 1, {1, 2})}, {"Log", tensor_of(4, 1, {5, 0, 0, 0})}}});
  CHECK(result_names(results) == Names{"Log", "Log.2", "Total"});
  CHECK(items_of(results.at("Log")) == Numbers{5, 1, 2, 0});
  CHECK(results.at("Total").real_at(0) == 38);
}

MemoryCheckpoint tiny_llama(int64_t layers) {
  MemoryCheckpoint model;
  model.settings = {{"vocab_size", {int64_t{5}}},          {"hidden_size", {int64_t{4}}},
                    {"intermediate_size", {int64_t{4}}},   {"num_hidden_layers", {layers}},
                    {"num_attention_heads", {int64_t{2}}}, {"tie_word_embeddings", {true}}};
  model.weights["model.embed_tokens.weight"] = Tensor(DType::BF16, 5, 4);
  model.weights["model.norm.weight"] = Tensor(DType::BF16, 1, 4);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const std::string prefix = "model.layers." + std::to_string(layer) + '.';
    for (const char* name : {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate",
                             "mlp.up", "mlp.down"}) {
      model.weights[prefix + name + "_proj.weight"] = Tensor(DType::BF16, 4, 4);
    }
    for (const char* name : {"input", "post_attention"}) {
      model.weights[prefix + name + "_layernorm.weight"] = Tensor(DType::BF16, 1, 4);
    }
    model.weights[prefix + "self_attn.rotary_emb.inv_freq"] = Tensor(DType::F32, 1, 1);
  }
  return model;
}

Trace trace_llama(const MemoryCheckpoint& model) {
  return trace_program(*parse_file(kRoot / "stdlib/models/llama.lg", kRoot / "stdlib"),
                       {.settings = {{"context", "8"}, {"block", "4"}}, .checkpoint = &model});
}

TEST_CASE("a deep model traces to one graph with a cache for each layer") {
  const Trace traced = trace_llama(tiny_llama(640));
  CHECK(traced.graph.updates.size() == 1280);
  CHECK(traced.bindings.inputs.size() == 1);
  CHECK(result_names(traced.graph) == Names{"Logits"});
}

TEST_CASE("a model's faults name the weight or the setting") {
  MemoryCheckpoint model = tiny_llama(2);
  std::string culprit = "model.layers.1.mlp.up_proj.weight";
  SUBCASE("missing") { model.weights.erase(culprit); }
  SUBCASE("misshapen") { model.weights[culprit] = Tensor(DType::F32, 4, 3); }
  SUBCASE("unbound") {
    culprit = "model.layers.0.self_attn.q_proj.bias";
    model.weights[culprit] = Tensor(DType::F32, 1, 4);
  }
  SUBCASE("activation") {
    culprit = "hidden_act";
    model.settings[culprit] = {std::string("xielu")};
  }
  SUBCASE("rotation") {
    culprit = "axial";
    model.settings["rope_scaling"] = {true};
    model.settings["rope_scaling.type"] = {culprit};
  }
  std::string headline;
  try {
    trace_llama(model);
  } catch (const Error& error) {
    headline = error.diagnostics().at(0).headline;
  }
  CHECK_MESSAGE(headline.find(culprit) != std::string::npos, headline);
}

}  // namespace
}  // namespace logos::testing
